"""What programs and scripts may rely on. Entries may be added here, and never changed or removed."""

import inspect
import pkgutil
from operator import attrgetter

import pytest
from typer.main import get_command

import unshift
from unshift.cli.main import app

SIGNATURES = {
    "calibrate": "(model, images, *, mean=None, std=None, quantiles=64, batch_size=32, preprocessing=None, "
    "model_name=None, distributed=False, progress=False)",
    "tune": "(model, calibration, images, *, shifts='all', seed=0, steps=None, start='auto', features=None, "
    "progress=False)",
    "Calibration.save": "(self, path)",
    "Calibration.load": "(path)",
    "Calibration.describe": "(self)",
    "NPC": "(model, calibration, *, strength=None, sites=None, share=1.0)",
    "NPC.shift_score": "(self, batch)",
    "PaperNPC": "(model, calibration, lambda1=1.0, lambda2=0.8, *, sites=None)",
    "BNAdapt": "(model, prior=16, *, pool=False)",
    "Tent": "(model, *, optimizer=...)",
    "Tent.reset": "(self)",
    "adda": "(encoder, classifier, source, target, *, refine=True, seed=0, align='features', steps=None, "
    "refine_steps=None, batch_size=None, learning_rate=None, discriminator=..., resume=None, "
    "progress=False)",
    "corrupt": "(image, name, severity, *, suite, rng)",
    "evaluate": "(model, images, calibration=None, *, mean=None, std=None, methods=('plain', 'npc', 'bn-adapt', "
    "'tent'), corruptions='test', severities=None, suite=None, order='sorted', limit=None, sample=None, "
    "batch_size=None, seed=0, resume=None, progress=False)",
    "adapt": "(model, target, *, source=None, target_labels=None, teacher='auto', method='auto', seed=0, "
    "trust_names=False, add_classes=False)",
    "check": "(model, images, *, reference=None, labels=None, teacher='auto', trust_names=False, history=None)",
    "load": "(source, *, weights=None, classes=None, size=None, mean=None, std=None, task=None, calibration=None)",
    "Model.preprocess": "(self, images)",
    "predict": "(model, images, *, top_k=1, probabilities=False, unsure_below=None, strength=None, force=False)",
    "write_predictions": "(model, images, output, *, format=None, append=False)",
    "export_onnx": "(model, example, path, *, preprocessing=None, labels=None)",
}
FLAGS = {
    "demo": "--output -o --folder --device --json",
    "check": "--model --reference --output -o --to-label --json --trust-names --history",
    "calibrate": "--model --output -o --tune --shifts --steps --start --quantiles --weights --mean --std --size "
    "--limit --download --seed --device --batch-size --workers --json",
    "predict": "--model --output -o --calibration --strength --weights --mean --std --size --device --batch-size "
    "--workers --json",
    "inspect": "--json",
    "evaluate": "--model --output -o --calibration --method --corruption --severity --suite --order --limit --sample "
    "--strength --prior --labels --download --weights --mean --std --size --seed --device --batch-size "
    "--workers --json",
    "corrupt": "--output -o --corruption --severity --suite --size --jpeg --labels --seed --workers --json",
    "train": "--output -o --model --norm --epochs --learning-rate --labels --limit --download --seed --device "
    "--batch-size --json",
    "adapt": "--output -o --model --weights --new-head --norm --epochs --refine --align --steps --refine-steps "
    "--learning-rate --batch-size --labels --test --test-labels --report --mean --std --size --limit "
    "--download --seed --device --json --trust-names --add-classes",
    "label": "--model --output -o --reference --port --no-browser",
    "export": "--model --output -o --calibration --strength --weights --mean --std --size",
}


def parameters(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters


def test_names():
    assert set(unshift.__all__) >= {name.partition(".")[0] for name in SIGNATURES} | {"UnshiftError"}
    assert all(callable(getattr(unshift, name)) for name in unshift.__all__)
    assert issubclass(unshift.UnshiftError, ValueError)


def test_no_submodule_hides_a_function():
    assert not {module.name for module in pkgutil.iter_modules(unshift.__path__)} & set(unshift.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_worked_still_does(name):
    promised, found = parameters(SIGNATURES[name]), inspect.signature(attrgetter(name)(unshift)).parameters
    by_place = [key for key, each in promised.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert list(found)[: len(by_place)] == by_place
    for key, each in promised.items():
        assert found[key].kind in (each.kind, each.POSITIONAL_OR_KEYWORD)
        assert each.default in (each.empty, ..., found[key].default)
    assert all(each.default is not each.empty for key, each in found.items() if key not in promised)


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_is_still_there(name):
    assert {flag for each in get_command(app).commands[name].params for flag in each.opts} >= set(FLAGS[name].split())
