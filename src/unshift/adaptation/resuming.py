"""The file from which the student resumes."""

import sys
from typing import Any

import torch

from unshift.adaptation.problem import Problem
from unshift.files import PathLike
from unshift.models.identity import model_identity
from unshift.teacher import Teacher
from unshift.training import RunState, digest


def student_state(
    path: PathLike | None, problem: Problem, teacher: Teacher | None, settings: dict[str, Any]
) -> RunState:
    """A file from another run is refused here, before the long work."""
    if path is not None:
        domains = [each for each in (problem.target, problem.source) if each]
        source_labels = problem.source and problem.source.images.labels
        settings = settings | {
            "model": model_identity(problem.model),
            "images": digest(torch.from_numpy(each.pixels) for each in domains),
            "further images": len(problem.further),
            "labels": [
                sorted(problem.known.items()),
                None if source_labels is None else digest([torch.tensor(source_labels)]),
            ],
            "classes": problem.texts,
            "teacher": teacher and [encoder.fingerprint for encoder in teacher.encoders],
        }
    state = RunState(path, settings)
    if isinstance(stored := state.stored_settings(), dict) and "teacher" in stored and "trust_names" not in stored:
        print(
            f"{path} holds a student of release 0.2.0, which was trained in another way; starting again.",
            file=sys.stderr,
        )
        state.discard()
    state.restore({})
    return state
