from dataclasses import replace

import pytest
import torch
from torch.nn.functional import one_hot

from tests.evidence import made_up
from tests.evidence.made_up import TRUTH
from unshift.evidence.evidence import Examples, Labels
from unshift.evidence.outliers import find_outliers
from unshift.evidence.reshaping import NO_CLASS
from unshift.evidence.unknown_group import unknown_group
from unshift.labelling.rounds import ROUND, Standing

NOTHING = torch.zeros(len(TRUTH), dtype=torch.bool)
LAST = torch.arange(len(TRUTH)) >= 255


def field(truth=TRUTH, direction=10):
    """Images of one field have much in common, whatever their class."""
    return made_up.clusters(truth, noise=0.1) + 1.5 * one_hot(torch.tensor(direction), 32)


def with_last(embeddings, **more):
    return made_up.evidence(embeddings=torch.where(LAST[:, None], embeddings, field()), **more)


def scattered():
    return torch.randn(len(TRUTH), 32) * (torch.arange(32) > 10)


@pytest.mark.parametrize("source", [False, True])
def test_pictures_of_something_else_are_found_and_a_shift_is_not(source):
    shifted = Examples(TRUTH, field(direction=9)) if source else None
    assert find_outliers(with_last(scattered(), source=shifted), Labels(), NOTHING).equal(LAST)
    assert not find_outliers(with_last(field(), source=shifted), Labels(), NOTHING).any()


def test_a_rare_class_is_cleared_by_the_source_the_model_or_a_label():
    truth = torch.where(LAST, 4, TRUTH % 4)
    embeddings = torch.where(LAST[:, None], field(truth, 20), field(truth))
    evidence = made_up.evidence(made_up.logits(TRUTH % 4, signal=9), embeddings)
    assert find_outliers(evidence, Labels(), NOTHING).equal(LAST)
    assert not find_outliers(replace(evidence, source=Examples(truth, embeddings)), Labels(), NOTHING).any()
    assert not find_outliers(made_up.evidence(made_up.logits(truth, signal=9), embeddings), Labels(), NOTHING).any()
    assert not find_outliers(evidence, Labels(torch.tensor([299]), torch.tensor([4])), NOTHING).any()


def test_one_slip_does_not_make_a_class_junk():
    labels = Labels(torch.arange(10), TRUTH[:10].index_fill(0, torch.tensor(0), NO_CLASS))
    assert find_outliers(with_last(field()), labels, NOTHING).nonzero().tolist() == [[0]]


def test_a_class_that_the_source_lacks_is_shown_as_a_group_and_scattered_junk_is_not():
    lacking, whole = (Examples(each, field(each)) for each in (TRUTH % 4, TRUTH))
    evidence = with_last(field(), source=lacking)
    assert unknown_group(evidence, Labels(), NOTHING).equal(TRUTH == 4)
    assert not unknown_group(evidence, made_up.first_labels(5), NOTHING).any()
    assert not unknown_group(with_last(field(), source=whole), Labels(), NOTHING).any()
    assert not unknown_group(with_last(scattered(), source=whole), Labels(), NOTHING).any()


def test_rounds_ask_about_outliers_repeat_nothing_and_settle():
    evidence, truth, rows, settled = with_last(scattered()), TRUTH.masked_fill(LAST, NO_CLASS), [], []
    standing = Standing.of(evidence, Labels(), NOTHING)
    assert [each.suggestion for each in standing.next_round()].count(NO_CLASS) == 2
    for _ in range(4):
        rows += [each.row for each in standing.next_round(passed=range(100))]
        before, standing = standing, Standing.of(evidence, Labels(torch.tensor(rows), truth[rows]), NOTHING)
        settled.append(standing.has_settled(before))
    assert len(set(rows) - set(range(100))) == 4 * ROUND
    assert (settled[0], settled[-1]) == (False, True)
    assert standing.guesses.equal(truth)
