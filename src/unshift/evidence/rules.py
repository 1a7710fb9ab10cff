"""Every threshold by which `check` and `adapt` decide, each with its reason. `benchmarks.replay` scores a change."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    # Drift. Each of five tests has this level, so that together they stay under 5%.
    level: float = 0.01
    # The effects that matter, of features, image statistics, unusual images, confidence and the mix of classes.
    # Large samples show smaller ones between halves of one folder.
    least_effects: tuple[float, ...] = (0.18, 0.2, 0.1, 0.15, 0.15)
    # A first look settles it at this many times the least effect, and this p-value, which adds next to no false alarms.
    clear_change: float = 2.0
    clear_level: float = 1e-4
    # A fix of the input is advised if it leaves less than this share of the distance to the reference.
    most_left: float = 0.6
    # With fewer distinct images no test can reach its level, so the lack of an alarm says nothing.
    fewest_scenes: int = 10
    # A frame is blank if its range is under this, which is a sensor's noise, and under half of the reference's least.
    blank_range: float = 8 / 255
    # Frames whose thumbnails correlate by this much differ only by compression or a clock in the corner.
    same_picture: float = 0.999
    # One picture in this share of a folder is a frozen camera; smaller shares are mere duplicates.
    frozen_share: float = 0.25
    # Images this many times as odd as the reference's oddest are drift, however few scenes they show.
    far_out: float = 2.0
    # A minority is at least this share of a folder: half of the tenth that should be found.
    least_minority: float = 0.05
    # Where it lies, the reference has under this share of the images that it should. Mere reweighting leaves more.
    minority_overlap: float = 0.25
    # The chance that the model is less sure of one of its images than of another. New specimens reach 0.56.
    less_sure: float = 0.67
    # Where most subfolders differ from the reference, one stands out at this many times their median change.
    stands_out: float = 2.0

    # A history. By chance, all of its folders together raise at most one alarm in this many runs: a year of days.
    runs_a_false_alarm: int = 365
    # The exponent that turns a p-value into evidence. With this one, p-values under 0.18 add up, and 1e-6 is an alarm.
    betting: float = 0.3
    # A steady rise counts from this share of the least effect. It is measured against the folder's own past, which
    # has the same gap to the reference by chance, so its floor can be lower.
    least_slow_change: float = 2 / 3

    # Subfolders are the model's classes, and not days or cameras, if its answers fit them by this kappa.
    folders_are_classes: float = 0.3

    # The graph. Correlations above these mark frames of one scene; an encoder alone may put a whole class that close.
    duplicate_features: float = 0.85
    duplicate_thumbnails: float = 0.5
    neighbours: int = 10
    # With fewer distinct images, neighbours are of other classes as a matter of course.
    fewest_nodes: int = 32
    # The share of an image's answer that comes from its neighbours. More erases small classes.
    propagation: float = 0.7

    # The class names. On specialist images the teacher's answers stay under one of these two, or go to one class.
    least_coherence: float = 0.45
    least_confidence: float = 0.5  # of the way from chance to certainty
    one_class: float = 0.9
    # A teacher that does not know the classes falls back on a few: under half, and under this many. A folder may
    # really hold so few, but then the teacher is sure.
    few_classes: int = 6
    narrow_confidence: float = 0.88
    # A model that is more coherent than the teacher by this much knows the classes better.
    most_behind: float = 0.1
    # The names must fit the source's labels by this kappa, or else the model's scores by this rank correlation.
    least_fit: float = 0.4
    least_association: float = 0.15
    # Names in the right order reach at least this share of the association of their best order.
    share_of_best_order: float = 0.65
    # Two names are swapped if the scores part their images with an AUC under this. A shift alone reaches 0.25.
    swapped: float = 0.18
    # The names fit the source without a longer test if they get no more than this many of a few images wrong.
    slips: int = 1
    # The teacher has seen enough once it overturns this share of the most doubtful guesses about the rest.
    overturned: float = 0.125

    # The mix of classes: a logistic regression, which `benchmarks.replay --fit` fits. The last weight is the intercept.
    pooling_weights: tuple[float, ...] = (3.01, 2.87, -4.65, 4.0, -5.83)
    # It weighs each case by what is at stake, so at even odds the expected gain is zero.
    least_chance: float = 0.5
    # A model this sure of one class may have collapsed, or see a day of good parts, which pooling would ruin.
    sure_of_one_class: float = 0.98
    # On digits, whose pixels show which are alike, pooling is also kept if it raises coherence by this much.
    pooled_lead: float = 0.15
    # Any way to split a folder of one class gains coherence, so there the groups must be this clear.
    clear_coherence: float = 0.85

    # True labels. Under this many, a range would be nearly 0 to 100.
    fewest_labels: int = 6
    # Labels speak fully for the images that correlate with one of them by this much.
    reach: float = 0.6
    # How far, in log-odds, the belief's confidence may be off before labels test it.
    miscalibration: float = 0.9
    coverage: float = 0.95

    # Outliers, by their likeness as a share of the median image's. Odd images of real classes go down to about 0.45.
    outlier_likeness: float = 0.55
    # One sign that is this much higher clears an image: a rare class is unlike the folder, but like the source.
    one_sign_above: float = 0.2
    # None count unless this share is under `sure_likeness`, and so many deviations out: photos vary a lot anyway.
    least_outliers: float = 0.03
    sure_likeness: float = 0.4
    sure_deviations: float = 2.5
    # A group that fits no class. A shifted class goes down to 0.65, but seldom stands this far out from the others.
    group_likeness: float = 0.6
    close_group_likeness: float = 0.9
    group_deviations: float = 3.0
    fewest_of_a_group: int = 5  # distinct images. Fewer would not be enough to learn a class from.
    # A frame is blank under this share of the median contrast. The faintest real photos have twice as much.
    blank_contrast: float = 0.05
    # More labels add little once a round of them changes under this share of the other images' guesses.
    settled: float = 0.02

    # The choice. A smaller gain is not worth a new model, and a less certain one too often turns out a loss.
    least_gain: float = 0.02
    least_certainty: float = 0.8
    # To call a model better takes more than to try it.
    certainty_to_ship: float = 0.9
    # A head shares its features, and so its errors, with the pseudo-labels. A student may trail it by this much, beyond
    # the noise of its few held-out images.
    student_allowance: float = 0.025
    # What the old site may lose, beyond the noise of its held-out images.
    most_lost: float = 0.02
    # Zooming also smooths, which alone can raise the match of two sites by 0.05. Another size raises it by 0.25.
    zoom_margin: float = 0.12
    # Beyond the sample of a large folder, an image is learnt if its neighbours there agree this far, and the nearest is
    # as near as it is for this share of the sample. Junk lies further out.
    neighbours_agree: float = 0.7
    usual_gap: float = 0.95
    # A class with fewer distinct images gets made-up ones, or the head would forget it.
    fewest_of_a_class: int = 4

    # Advice. Accuracy on a model's own training images promises no more than this for any others.
    good_enough: float = 0.95
    small_cost: float = 0.03
    # A wider range cannot tell a good model from a poor one.
    wide_range: float = 0.3

    @staticmethod
    def labels_to_ask(classes: int) -> int:
        """In one round: enough to meet every class, and few enough for five minutes."""
        return min(max(3 * classes, 20), 100)


RULES = Rules()
