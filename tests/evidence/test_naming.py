import pytest
import torch
from torch.nn.functional import normalize, one_hot

from unshift.evidence.naming import carried_embeddings, probe_source


def asked_and_agreement(classes, shown):
    """The quick encoder shows the classes `shown`, and the slow one knows the true ones."""
    torch.manual_seed(0)
    vectors = normalize(one_hot(shown, 16) + 0.15 * torch.randn(len(classes), 16), dim=1)
    true, asked = one_hot(classes).float(), []
    (found,) = carried_embeddings(
        lambda rows: asked.extend(rows.tolist()) or [true[rows]], lambda each: each[0], vectors
    )
    assert len(set(asked)) == len(asked)
    return len(asked), (found.argmax(1) == classes).float().mean()


def test_clear_clusters_need_few_questions_and_a_rare_one_is_found():
    classes = (torch.arange(400) // 100).index_fill(0, torch.tensor([5, 6, 7]), 4)
    asked, agreement = asked_and_agreement(classes, classes)
    assert (asked <= 80, agreement) == (True, 1)


def test_what_the_quick_encoder_cannot_see_is_asked():
    classes = torch.randint(4, (200,), generator=torch.Generator().manual_seed(1))
    assert asked_and_agreement(classes, 0 * classes) == (200, 1)


@pytest.mark.parametrize(("order", "count"), [(range(10), 20), ([1, 0, *range(2, 10)], 60)])
def test_the_names_are_tried_on_more_of_the_source_if_two_are_swapped(order, count):
    classes = torch.arange(200) % 10
    true, _ = probe_source(lambda rows: one_hot(classes[rows], 10).float()[:, list(order)], classes, 10)
    assert len(true) == count
