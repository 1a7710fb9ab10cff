"""Tables 1 to 3: accuracy under corruption."""

from benchmarks.paper.output import over_models, print_markdown, print_setting, with_interval
from benchmarks.paper.subjects import IMAGENET_MODELS, imagenet_subjects, small_subjects


def table1(arguments):
    """ResNet-20 on MNIST-C, with BatchNorm and GroupNorm."""
    _resnet20_table(small_subjects("mnist", arguments), arguments.tune)


def table2(arguments):
    """ResNet-20 on CIFAR-10-C, by severity."""
    _resnet20_table(small_subjects("cifar10", arguments), arguments.tune)


def table3(arguments):
    """Pretrained CNNs on ImageNet-C."""
    rows = []
    for subject in imagenet_subjects(arguments, IMAGENET_MODELS):
        result = subject.score(subject.rivals(), batch_size=16)
        for method, summary in result.methods.items():
            score = result.corrupted[method]
            errors = ["" if error is None else f"{error:.1f}" for error in (summary.mce, summary.mce_19)]
            gain = with_interval(score) if method in result.rivals else ""
            rows.append([subject.classifier.name, method, f"{score.top1:.1f}", gain, *errors])
    print_markdown(["Model", "Method", "Top-1", "Gain (95% interval)", "mCE (15)", "mCE (19)"], rows)
    print_setting(subject, result)


def _resnet20_table(subjects, tune):
    """Mean and standard deviation over the models of each norm. The paper has no column for clean images."""
    by_norm, rows = {}, []
    for subject in subjects:
        result = subject.score(subject.rivals() | ({"NP-C, tuned": subject.tuned()} if tune else {}), clean=True)
        by_norm.setdefault(subject.norm, []).append(result)
    for norm, results in by_norm.items():
        columns = list(
            zip(*([*each.by_severity.values(), each.corrupted, each.clean] for each in results), strict=True)
        )
        for method in results[0].methods:
            scores = [each.corrupted[method] for each in results]
            gain = over_models((score.gain for score in scores), "+") if scores[1:] else with_interval(scores[0])
            accuracies = [over_models(row[method].top1 for row in column) for column in columns]
            rows.append([f"{norm} {method}", len(results), *accuracies, "" if method == "plain" else gain])
    print_markdown(["Method", "Models", *result.by_severity, "Corrupted", "Clean", "Gain when corrupted"], rows)
    print_setting(subject, result)
