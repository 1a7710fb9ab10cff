from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.evidence.made_up import TRUTH, clusters, evidence, first_labels, logits, share_right, source
from unshift.data.sampling import even_sample
from unshift.evidence.accuracy import UNJUDGED, estimate_accuracy
from unshift.evidence.asking import most_telling
from unshift.evidence.belief import believe
from unshift.evidence.choice import OldSite, Plan, choose, make_plan
from unshift.evidence.evidence import EARLY, LABELS, NAMES, PLAIN, POOLED, Labels
from unshift.evidence.mix import likely_mix
from unshift.evidence.opinions import misfit
from unshift.evidence.wording import grounds


def plan(belief):
    return make_plan(belief, None)


def test_good_names_overrule_a_weak_model_and_the_range_holds_its_accuracy():
    belief = believe(found := evidence(names=logits(signal=4)))
    assert (plan(belief), belief.used) == (Plan.LEARN, (NAMES,))
    assert share_right(belief.probabilities) > 0.97
    _, low, high = estimate_accuracy(belief, found.logits.argmax(1))
    assert low < share_right(found.logits) < high < low + 0.3


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 0], [1, 0, 2, 3, 4]])
def test_names_in_another_order_are_no_grounds(order):
    belief = believe(found := evidence(names=logits(signal=4)[:, order]))
    assert "another order" in belief.objection
    assert estimate_accuracy(belief, found.logits.argmax(1)) is None
    assert misfit(TRUTH[:30], torch.tensor(order)[TRUTH[:30]], 5)


def test_right_names_and_a_model_near_chance_take_a_source_labels_or_the_users_word():
    found = evidence(logits(signal=0), clusters(noise=0.3), names=logits(signal=4))
    alone = believe(found)
    assert not alone.grounded
    assert "--trust-names" in " ".join(grounds(alone))
    with_source = replace(found, source=source()._replace(named=(TRUTH[:30], TRUTH[:30])))
    for belief in (believe(replace(found, trust_names=True)), believe(with_source), believe(found, first_labels(16))):
        assert (plan(belief), NAMES in belief.used, belief.objection) == (Plan.LEARN, True, None)
        assert share_right(belief.probabilities) > 0.95
        assert "not used" not in " ".join(grounds(belief))


def test_labels_put_names_in_another_order_right():
    belief = believe(evidence(logits(signal=0), names=logits(signal=4).roll(1, 1)), first_labels(25))
    assert belief.used == (LABELS,)
    assert share_right(belief.probabilities) > 0.9


def test_a_teacher_that_sees_something_else_does_not_overrule_the_model():
    background = torch.randint(5, (300,))
    found = evidence(logits(signal=5), clusters(background), names=logits(background, signal=4))
    assert plan(believe(found)) is Plan.KEEP_NO_GROUNDS


def test_a_class_without_a_telling_name_is_left_to_the_model():
    belief = believe(evidence(logits(signal=2), names=logits(signal=4).index_fill(1, torch.tensor(4), -torch.inf)))
    assert belief.grounded
    assert (belief.pseudo_labels[TRUTH == 4] == 4).float().mean() > 0.9


def test_frames_do_not_vouch_for_each_other():
    scene = torch.arange(60).repeat(8)
    frames = torch.randn(60, 32)[scene] + 0.1 * torch.randn(480, 32)
    found = evidence(logits()[scene], frames, names=logits(signal=4)[scene], thumbnails=torch.randn(60, 64)[scene])
    assert not believe(found).grounded


def test_a_bias_that_the_teacher_does_not_share_is_removed():
    biased = logits(signal=1) + torch.tensor([9.0, 0, 0, 0, 0])
    belief = believe(evidence(biased, clusters() + 1.5 * torch.eye(32)[1], source=source()))
    assert share_right(biased) < 0.3 < 0.8 < share_right(belief.probabilities)


@pytest.mark.parametrize("truth", [TRUTH * 0, (TRUTH == 0).long()], ids=["one class", "skewed"])
def test_another_mix_is_not_taken_for_a_bias(truth):
    belief = believe(evidence(logits(truth, signal=2), clusters(truth), source=source()))
    assert share_right(belief.probabilities, truth) > 0.97


def test_the_mix_departs_from_the_sources_only_where_two_opinions_agree():
    found, rare = evidence(source=source()), torch.where(TRUTH < 4, 0, TRUTH)
    skewed, biased = logits(rare, signal=6), logits(signal=1) + torch.tensor([0, 9.0, 0, 0, 0])
    assert likely_mix(found, skewed, logits(rare, signal=6)).tolist() == pytest.approx([0.8, 0, 0, 0, 0.2], abs=0.02)
    for other in (biased, logits(signal=6)):
        assert likely_mix(found, skewed, other).tolist() == pytest.approx([0.2] * 5, abs=0.02)


@pytest.mark.parametrize(("truth", "wanted"), [(TRUTH, Plan.POOL), (TRUTH * 0, Plan.KEEP_ONE_CLASS)])
def test_a_new_style_is_pooled_unless_the_model_is_sure_of_one_class(truth, wanted):
    found = evidence(logits(truth, signal=8), clusters(truth), moves=torch.tensor([0.5, 0.02]))
    variants = dict.fromkeys((PLAIN, EARLY, POOLED), found.models[PLAIN])
    assert plan(believe(replace(found, models=variants))) is wanted
    assert plan(believe(replace(found, models=variants, moves=found.moves.flip(0)))) is not Plan.POOL


def test_a_few_labels_rescue_a_model_that_knows_nothing_and_leave_a_good_one():
    belief = believe(evidence(logits(signal=0)), first_labels(15))
    assert plan(belief) is Plan.LEARN
    assert share_right(belief.probabilities) > 0.9
    assert plan(believe(evidence(logits(signal=6), clusters(noise=0.6)), first_labels(15))) is Plan.KEEP_AS_GOOD


def test_one_label_that_both_sides_miss_does_not_overrule_the_model():
    labels = first_labels(15)
    labels = labels._replace(classes=labels.classes.index_put((torch.tensor(0),), torch.tensor(3)))
    assert plan(believe(evidence(logits(signal=6)), labels)) is Plan.KEEP_AS_GOOD


def test_random_labels_score_at_chance():
    labels = first_labels(150, torch.randint(5, (150,)))
    belief = believe(evidence(), labels)
    assert share_right(belief.guesses[:150], labels.classes) < 0.3


def test_ranges_from_chosen_labels_hold_the_truth():
    held = []
    for signal in np.linspace(0, 2.5, 20):
        found, rows = evidence(logits(signal=signal), clusters(noise=0.45)), []
        belief = believe(found)
        for _ in range(2):
            rows += most_telling(belief, 15)
            belief = believe(found, Labels(torch.tensor(rows), TRUTH[rows]))
        _, low, high = estimate_accuracy(belief, found.logits.argmax(1))
        held.append(low <= share_right(found.logits) <= high and high - low < 0.4)
    assert sum(held) >= 17


def answers_right_on(share, judged=300):
    answers = torch.where(torch.arange(300) % 100 < 100 * share, TRUTH, (TRUTH + 1) % 5)
    return answers.masked_fill(torch.arange(300) >= judged, UNJUDGED)


@pytest.mark.parametrize(
    ("shares", "best"),
    [((0.75, 0.67), 0), ((0.75, 0.75), 0), ((0.5, 0.9, 0.84), 2), ((0.5, 0.9, 0.7), 1), ((0.75, 0.6, 0.74), 0)],
)
def test_a_student_is_preferred_to_a_head_and_never_chosen_below_the_plain_model(shares, best):
    belief = believe(evidence(), first_labels(300))
    answers = [*map(answers_right_on, shares[:-1]), answers_right_on(shares[-1], judged=100)]
    assert choose(belief, answers) == best


@pytest.mark.parametrize(("lost", "kept"), [(2, True), (12, False)])
def test_the_old_site_may_lose_only_what_chance_explains(lost, kept):
    assert OldSite(torch.ones(50, dtype=torch.bool), torch.arange(50) >= lost).is_kept() == kept


@pytest.mark.parametrize("count", [20, 50, 300])
def test_the_old_sites_possible_loss_seldom_understates_the_true_one(count):
    draws = torch.rand(400, count, generator=torch.Generator().manual_seed(0))
    bounds = torch.tensor([OldSite(each > 0.03, (each < 0.03) | (each > 0.16)).possible_loss() for each in draws])
    assert 0.9 < (bounds >= 0.1).float().mean() < 1


def test_samples_meet_both_cameras_and_every_class():
    assert 0.4 < (even_sample(1000, 500) % 2).mean() < 0.6
    labels = np.zeros(1000, dtype=np.int64)
    labels[[3, 500]] = 1, 2
    assert {3, 500} <= set(even_sample(1000, 20, labels))


@pytest.mark.parametrize(("signal", "grounded"), [(1.0, False), (4.0, True)])
def test_a_teacher_that_names_only_a_few_classes_must_be_sure_of_them(signal, grounded):
    two = TRUTH % 2
    names = 2 * signal * torch.nn.functional.one_hot(two, 5) + 0.2 * torch.randn(300, 5)
    assert believe(evidence(logits(two), clusters(two), names=names, trust_names=True)).grounded == grounded
