"""Labels and trust, on made-up embeddings: five clusters, and a model that is right on about half of each."""

import pytest
import torch
from torch.nn.functional import one_hot

from unshift.adaptation.candidates import assign_folds
from unshift.teacher import label_images

TRUTH = torch.arange(300) % 5


def clusters(truth=TRUTH, noise=0.25):
    return [one_hot(truth, 32) + noise * torch.randn(len(truth), 32)]


def logits(truth=TRUTH, signal=1.2):
    return 2 * (signal * one_hot(truth, 5) + torch.randn(len(truth), 5))


def accuracy(labelling, truth=TRUTH):
    return (labelling.labels == truth).float().mean()


def test_good_names_overrule_a_weak_model_and_the_range_holds_its_accuracy():
    answers = logits()
    labelling = label_images(clusters(), [answers], {"names": logits(signal=4)})
    assert (labelling.beats_model, labelling.used, labelling.trust) == (True, ("names",), "high")
    assert accuracy(labelling) > 0.97
    _, low, high = labelling.accuracy(answers.argmax(1))
    assert low < (answers.argmax(1) == TRUTH).float().mean() < high < low + 0.3


def test_names_in_another_order_are_set_aside():
    labelling = label_images(clusters(), [logits()], {"names": logits(signal=4).roll(1, 1)})
    assert "another order" in labelling.objections["names"]
    assert accuracy(labelling) > 0.95


def test_two_swapped_names_are_noticed():
    labelling = label_images(clusters(), [logits(signal=2.5)], {"names": logits(signal=4)[:, [1, 0, 2, 3, 4]]})
    assert not labelling.used


def test_a_teacher_that_sees_something_else_does_not_overrule_the_model():
    background = torch.randint(5, (300,))
    labelling = label_images(clusters(background), [logits(signal=5)], {"names": logits(background, signal=4)})
    assert not labelling.beats_model


def test_a_class_without_a_telling_name_is_left_to_the_model():
    names = logits(signal=4).index_fill(1, torch.tensor(4), -torch.inf)
    labelling = label_images(clusters(), [logits(signal=2)], {"names": names})
    assert labelling.used
    assert (labelling.labels[TRUTH == 4] == 4).float().mean() > 0.9


def test_absent_classes_are_not_invented():
    truth = TRUTH % 2
    assert accuracy(label_images(clusters(truth), [logits(truth, signal=2)]), truth) > 0.97


def test_frames_do_not_vouch_for_each_other_and_stay_in_one_fold():
    scene = torch.arange(60).repeat(8)
    frames = torch.randn(60, 32)[scene] + 0.1 * torch.randn(480, 32)
    labelling = label_images([frames], [logits()[scene]], {"names": logits(signal=4)[scene]})
    assert not labelling.beats_model
    folds = assign_folds(labelling)
    assert torch.equal(folds, folds[:60][scene])


def test_a_few_labels_rescue_a_model_that_knows_nothing():
    known = {row: int(TRUTH[row]) for row in range(15)}
    labelling = label_images(clusters(), [logits(signal=0)], known=known)
    assert labelling.beats_model
    assert accuracy(labelling) > 0.9


def test_a_few_labels_do_not_overrule_a_model_that_gets_them_right():
    known = {row: int(TRUTH[row]) for row in range(15)}
    assert not label_images(clusters(noise=0.6), [logits(signal=6)], known=known).beats_model


def test_a_few_labels_undo_a_bias_toward_one_class_and_leave_a_common_class_common():
    truth = torch.cat([TRUTH[:120], torch.full((180,), 4)])
    embeddings, names, known = clusters(truth, 0.5), logits(truth, 2), {row: int(truth[row]) for row in range(15)}
    answers, bias = logits(truth), torch.tensor([8.0, 0, 0, 0, -4])
    labelling = label_images(embeddings, [answers], {"names": names + bias}, known=known)
    assert accuracy(labelling, truth) > 0.85
    assert (labelling.labels == 4).float().mean() > 0.55


@pytest.mark.parametrize(("against", "beats_model"), [(1, True), (3, False)])
def test_one_label_on_the_models_side_does_not_veto_a_clearly_better_teacher_but_several_do(against, beats_model):
    answers = logits()
    given, right = answers.argmax(1), answers.argmax(1) == TRUTH
    rows = torch.cat([right.nonzero()[:25, 0], (~right).nonzero()[:against, 0]])
    known = {int(row): int(given[row]) for row in rows}
    labelling = label_images(clusters(), [answers], {"names": logits(signal=6)}, known=known)
    assert labelling.checked == (25 + against, 25 + against, 25)
    assert labelling.beats_model == beats_model
