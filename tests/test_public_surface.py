"""What programs and scripts may rely on. Entries may be added here, and never changed or removed."""

import inspect
from operator import attrgetter

import pytest
from typer.main import get_command

import unshift
from unshift.cli.main import app

SIGNATURES = {
    "calibrate": "(model, images, *, mean=None, std=None, quantiles=64, batch_size=32, preprocessing=None, "
    "model_name=None, distributed=False, progress=False)",
    "tune": "(model, calibration, images, *, shifts='all', seed=0, steps=None, start=None, progress=False)",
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
    "export_onnx": "(model, example, path, *, preprocessing=None, labels=None)",
}
FLAGS = {
    "demo": "--output -o --device --json",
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
    "--download --seed --device --json",
    "export": "--model --output -o --calibration --strength --weights --mean --std --size",
}


def spelled(function):
    """A signature without its annotations, and with `...` for a default that is no literal."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        shown = parameter.default is parameter.empty or not callable(parameter.default)
        parameters.append(parameter.replace(annotation=parameter.empty, default=parameter.default if shown else ...))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def test_names():
    assert set(unshift.__all__) == {name.partition(".")[0] for name in SIGNATURES} | {"UnshiftError"}
    assert issubclass(unshift.UnshiftError, ValueError)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    assert spelled(attrgetter(name)(unshift)) == SIGNATURES[name]


def test_commands_and_flags():
    commands = get_command(app).commands
    found = {
        name: {flag for each in command.params for flag in each.opts if flag[0] == "-"}
        for name, command in commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}
