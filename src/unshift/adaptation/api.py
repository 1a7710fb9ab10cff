"""`adapt`: from a model and a folder of new images to a model that works on them."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from unshift.adaptation.adda.schedule import check_options
from unshift.adaptation.conclusion import conclude
from unshift.adaptation.new_classes import classes_to_add, with_more_classes
from unshift.adaptation.options import Options, adda_arguments, check_model, resolve_method
from unshift.adaptation.outputs import Outputs
from unshift.adaptation.problem import Problem, pose_problem
from unshift.adaptation.result import AdaptResult
from unshift.adaptation.resuming import student_state
from unshift.adaptation.sharing import alike_everywhere, concluded_by_main
from unshift.adaptation.source import NewLeNet, fitted_to
from unshift.adaptation.survey import Survey
from unshift.adaptation.testing import run_on_labelled
from unshift.data.folder import require_labels
from unshift.data.labels import match_labels
from unshift.data.loading import OnSkip
from unshift.data.sampling import even_sample
from unshift.data.sources import ImageSources, Labels, open_images, read_labels
from unshift.devices import resolve_device
from unshift.distributed import is_main, require_same, sharing
from unshift.errors import UnshiftError, warn_of_skip
from unshift.evidence.domain import is_small, require_enough_to_adapt
from unshift.files import PathLike
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.modules import placement
from unshift.teacher import TeacherSpec, load_teacher
from unshift.teacher.names import mostly_codes
from unshift.training import seeded

_TEST_IMAGES_TRIED = 64


def adapt(
    model: Model | NewLeNet,
    target: ImageSources,
    *,
    source: ImageSources | None = None,
    target_labels: Labels | None = None,
    teacher: TeacherSpec = "auto",
    method: str = "auto",
    seed: int = 0,
    descriptions: Mapping[str, str] | None = None,
    trust_names: bool = False,
    add_classes: bool = False,
    source_labels: Labels | None = None,
    new_head: bool | None = None,
    test: ImageSources | None = None,
    test_labels: Labels | None = None,
    limit: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    adda_options: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    report: PathLike | None = None,
    resume: PathLike | None = None,
    device: str | torch.device = "auto",
    distributed: bool = False,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> AdaptResult:
    """Make a copy of the model work on images from a new domain. It needs neither labels nor the training images.

    With a source, the model is trained on both sites together (after Berthelot et al. 2022). Its pseudo-labels
    come from the source, from any true labels, and from a frozen teacher that reads the class names (Radford et al.
    2021). Where nothing is known to help, the plain model is returned. A calibration is dropped.

    Args:
        model: From `unshift.load`. It is not changed.
        target: The new images: a folder, or a list of paths or PIL images. Their subfolders are never read as labels.
        source: Images of the old site, which the model then keeps. Class folders or `source_labels` label them.
        target_labels: A CSV, or a mapping from file to class, for some of the target's images. "(none)" is no class.
        teacher: A Hugging Face id or folder, a list of them, or None. "auto" downloads SigLIP and DINOv2 once (0.9 GB).
        method: "auto", or one of "plain", "pooled-bn", "adda", "self-training" and "teacher", whether it helps or not.
        seed: Fixes every random choice.
        descriptions: What a class looks like, by its name, for names that are codes.
        trust_names: You vouch that the class names are right, and in the order of the outputs.
        add_classes: Labels that the model lacks become new outputs, after its own.
        new_head: Whether to fit a head to the source's classes first. By default only a stock ImageNet model gets one.
        test, test_labels: Labelled images from the new domain, on which accuracy is measured at the end.
        limit: Use at most this many images of each domain, evenly spread, and those with `target_labels`.
        epochs, batch_size, learning_rate: For training on the target. They suit the model unless given.
        adda_options: `refine`, `align`, `steps` and `refine_steps`, as `unshift.adda` takes them. They choose "adda".
        output, report: Where to write the model and an HTML report. They are checked before the work.
        resume: A file in which the run is saved, and from which the same call continues. Default: `output` + ".resume".
        device: Where to train; "auto" is the model's GPU, or any. The result is on the model's own device.
        distributed: Share the scan between the processes of a torch.distributed job. Rank 0 trains and writes, and each
            gets the result.
        on_skip: Is given the index and the error of each unreadable file. Default: a warning.
        progress: Show bars on stderr.

    Returns:
        A result with `.model`, `.method`, `.outliers`, `.to_dict()`, `.save(path)` and `.save_report(path)`. It prints
        as a verdict.

    Example:
        >>> result = unshift.adapt(model, "this_week/")
        >>> print(result)
        >>> result.save("adapted.safetensors")
    """
    adda_options, on_skip = dict(adda_options or {}), on_skip or warn_of_skip
    # A LeNet is for digits, where ADDA needs no teacher.
    digits = isinstance(model, NewLeNet) and target_labels is None and teacher in ("auto", None)
    method = resolve_method(method, bool(adda_options), digits)
    training: dict[str, Any] = {"batch_size": batch_size, "learning_rate": learning_rate}
    adda_options = adda_arguments(adda_options) | training
    check_options(**adda_options, epochs=epochs)
    check_model(model, method, has_source=source is not None, new_head=new_head)
    if source is None and source_labels is not None:
        raise UnshiftError("source_labels needs a source; for the target's images, pass target_labels.")
    if add_classes and (target_labels is None or method in ("plain", "pooled-bn", "adda")):
        raise UnshiftError("New classes are learnt from --target-labels, by the method auto, self-training or teacher.")
    outputs = Outputs.checked(output, report, resume) if is_main() or not distributed else Outputs(None, None, None)

    target = open_images(target, split="train").unlabelled()
    require_enough_to_adapt("target", min(len(target), limit or len(target)))
    names = model.classes if isinstance(model, Model) else None
    labels = {} if target_labels is None else read_labels(target, target_labels, names)
    if source is not None:
        source = open_images(source, labels=source_labels, classes=names, split="train")
        require_enough_to_adapt("source", min(len(source), limit or len(source)))
    if test is not None:
        test = require_labels(open_images(test, labels=test_labels, classes=names))
    place = _device(device, model)
    wants_teacher = method in ("auto", "teacher")
    chosen_teacher = load_teacher(teacher, place) if wants_teacher and teacher != "auto" else None
    if progress and outputs.unfinished:
        print(f"Resuming from {outputs.unfinished[0]}.", file=sys.stderr)

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(place.type, enabled=False),
        sharing(distributed),
    ):
        if distributed:
            require_same("images", [each.files or len(each) for each in (target, source) if each])
        if source is not None:
            fitted = source.subset(even_sample(len(source), limit or len(source), source.labels))
            made = fitted_to(fitted, model, new_head, place, seed, outputs.resume_of("source"), on_skip, progress)
            model = made if made is model else alike_everywhere(made)
        assert isinstance(model, Model)
        if added := classes_to_add(model, target, labels, add_classes):
            model = with_more_classes(model, added)
        with seeded(seed, 3, device=place), torch.no_grad():
            problem = pose_problem(
                model.plain,
                target,
                source,
                labels=labels,
                descriptions=descriptions,
                limit=limit,
                for_adda=method == "adda",
                device=place,
                on_skip=on_skip,
                progress=progress,
            )
        model = problem.model
        if test is not None:
            test = match_labels(test, model.classes, count_outputs(model))
            run_on_labelled({"plain": model}, test.spread(_TEST_IMAGES_TRIED), on_skip=on_skip)
        if wants_teacher and teacher == "auto" and (method == "teacher" or not _suits_adda_alone(problem)):
            chosen_teacher = load_teacher(teacher, place)
        if method == "teacher" and chosen_teacher is None:
            raise UnshiftError("The method teacher needs one; name it with --teacher, or use --method self-training.")

        student = training | {"epochs": epochs}
        settings = student | {"method": method, "seed": seed, "trust_names": trust_names}
        state = student_state(None if method == "adda" else outputs.resume, problem, chosen_teacher, settings)
        adda_resume = outputs.resume if method == "adda" else outputs.resume_of("adda")
        options = Options(
            method, seed, trust_names, adda_options, student, adda_resume, state, progress, added, on_skip
        )
        with seeded(seed, 3, device=place):
            result = concluded_by_main(partial(conclude, Survey(problem, chosen_teacher, options), test), model)
    outputs.write(result)
    return result


def _device(device: str | torch.device, model: Model | NewLeNet) -> torch.device:
    if device == "auto" and isinstance(model, Model) and (own := placement(model)[0]).type != "cpu":
        return own
    return resolve_device(str(device))


def _suits_adda_alone(problem: Problem) -> bool:
    """Digits with their source: the teacher has nothing to add that would be worth its download."""
    nameless = problem.texts is None or mostly_codes(problem.texts)
    return problem.source is not None and is_small(problem.model.preprocessing) and nameless and not problem.known
