import json
from dataclasses import replace

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from torch import nn

import unshift
from tests.adaptation import shapes
from tests.adaptation.blobs import CLASSES, LABELS, PREPROCESSING, accuracy, build, model, pictures, trained
from tests.adaptation.shapes import same_weights
from unshift.adaptation import adapt, search, survey
from unshift.adaptation.adda import schedule
from unshift.adaptation.budget import ROUNDS
from unshift.adaptation.head import refit_head
from unshift.adaptation.student import Student
from unshift.loading import load
from unshift.models.network import Network
from unshift.teacher import ensemble
from unshift.training import RunState

QUICK = {"epochs": 3}
FEW = {str(index): CLASSES[LABELS[index]] for index in range(12)}


def test_a_model_is_adapted_without_source_or_labels(teacher, tmp_path):
    before = model()
    result = adapt(before, pictures(), teacher=teacher, **QUICK)
    assert result.method != "plain"
    assert accuracy(before) < 0.8
    assert accuracy(result.model) > 0.95
    assert same_weights(before.module, trained())

    summary = json.loads(json.dumps(result.to_dict()))
    for when, each in (("before", before), ("after", result.model)):
        assert summary["expected_accuracy"][when]["low"] <= accuracy(each) <= summary["expected_accuracy"][when]["high"]
    assert "from the class names" in str(result)
    assert (summary["teacher"], summary["source_accuracy"]) == (["tiny-siglip"], None)
    assert str(result).startswith("Ship it to the new site only")
    assert "Old site: Unprotected" in str(result)

    result.save(tmp_path / "adapted.safetensors")
    again = load(build(), weights=tmp_path / "adapted.safetensors")
    assert again.classes == CLASSES
    assert same_weights(again.module, result.model.module)


@pytest.mark.parametrize(
    ("module", "labels"),
    [
        (lambda: trained(nn.Identity), LABELS),
        (lambda: nn.Sequential(trained(nn.Identity), nn.Softmax(1)), LABELS),
        (lambda: trained(nn.Identity, outputs=1), LABELS % 2),
        (lambda: nn.Sequential(trained(nn.Identity, outputs=1), nn.Sigmoid()), LABELS % 2),
        (lambda: nn.Sequential(trained(nn.Identity), nn.Tanhshrink()), LABELS),
    ],
    ids=["no BatchNorm", "probabilities", "one logit", "one probability", "no linear head"],
)
def test_every_kind_of_output_is_adapted_and_keeps_its_form(module, labels, teacher):
    before = model(module(), CLASSES[: int(labels.max()) + 1])
    result = adapt(before, pictures(labels), teacher=teacher, method="teacher", epochs=10, learning_rate=1e-2)
    assert accuracy(before, labels) < 0.8
    assert accuracy(result.model, labels) > 0.9
    assert (result.model.task, result.model.task.activated) == (before.task, before.task.activated)
    assert result.model.module.state_dict().keys() == before.module.state_dict().keys()


def test_a_transformer_with_a_fixed_size_is_trained(teacher):
    from timm.models.vision_transformer import VisionTransformer

    vit = VisionTransformer(img_size=96, patch_size=24, embed_dim=16, depth=1, num_heads=2, num_classes=4)
    before = load(vit, classes=CLASSES, size=96, mean=0.5, std=0.25)
    result = adapt(before, pictures(), teacher=teacher, method="teacher", target_labels=FEW, epochs=12)
    assert accuracy(result.model) > accuracy(before) + 0.3


@pytest.mark.parametrize(
    ("classes", "labels", "shifted"),
    [
        (CLASSES, LABELS, False),
        (CLASSES[::-1], LABELS, False),
        (CLASSES, torch.full((120,), 2), False),
        (["green", "red", "blue", "yellow"], LABELS, True),
        (["c0", "c1", "c2", "c3"], LABELS, True),
    ],
    ids=["no shift", "wrong order", "one class", "two names swapped", "codes"],
)
def test_the_result_is_not_worse_than_the_plain_model(classes, labels, shifted, teacher):
    before = model(classes=classes)
    result = adapt(before, pictures(labels, shifted=shifted), teacher=teacher, **QUICK)
    assert accuracy(result.model, LABELS, shifted) >= accuracy(before, LABELS, shifted) - 0.02
    assert shifted or (result.method == "plain" and same_weights(result.model.module, before.module))


def test_descriptions_stand_in_for_codes(teacher):
    coded = model(classes=["c0", "c1", "c2", "c3"])
    result = adapt(
        coded, pictures(), teacher=teacher, descriptions=dict(zip(coded.classes, CLASSES, strict=True)), **QUICK
    )
    assert "from the class names" in str(result)
    assert result.model.classes == coded.classes


def test_a_class_that_the_folder_lacks_is_not_forgotten(teacher):
    before, three = model(trained(nn.Identity)), LABELS[LABELS != 2]
    result = adapt(before, pictures(three), teacher=teacher, method="teacher", **QUICK)
    assert same_weights(result.model.module[:-1], before.module[:-1])
    assert accuracy(result.model, three) > accuracy(before, three)
    assert accuracy(result.model) >= accuracy(before)


def test_a_refitted_head_learns_the_labels_and_keeps_a_class_without_any():
    network = Network(nn.Identity(), nn.Linear(3, 3))
    network.classifier.load_state_dict({"weight": 4 * torch.eye(3), "bias": torch.zeros(3)})
    labels = torch.arange(300) % 3
    features = torch.eye(3)[labels] + 0.1 * torch.randn(300, 3) + torch.tensor([1.2, 0, 0])
    head = refit_head(
        network.requires_grad_(False), features[labels < 2], torch.eye(3)[labels[labels < 2]], torch.ones(200)
    )
    assert (network(features).argmax(1) == labels).float().mean() < 0.5
    assert (head(features).argmax(1) == labels).float().mean() > 0.9


def test_without_grounds_there_is_no_number_and_labels_are_asked_for():
    before = model(trained(nn.Identity))
    alone = adapt(before, pictures(), teacher=None)
    assert (alone.method, alone.to_dict()["expected_accuracy"]) == ("plain", None)
    assert str(alone).startswith("Nothing new to ship")
    assert "--to-label" in alone.to_dict()["advice"]
    assert accuracy(adapt(before, pictures(), teacher=None, target_labels=FEW, **QUICK).model) > 0.9


def test_names_that_do_not_fit_the_source_are_set_aside(teacher):
    turned = CLASSES[1:] + CLASSES[:1]
    source = {"source": pictures(seed=0, shifted=False), "source_labels": turned * 40}
    result = adapt(model(classes=turned), pictures(shifted=False), teacher=teacher, **source)
    assert "do not fit the source's labels" in str(result)


def test_copies_of_one_picture_leave_the_model_as_it_is(teacher):
    assert adapt(model(), pictures()[:1] * 40, teacher=teacher).method == "plain"


@pytest.mark.filterwarnings("ignore:The discriminator dominated")
@pytest.mark.parametrize(
    ("has_source", "labels"), [(True, shapes.LABELS), (False, shapes.LABELS), (False, shapes.LABELS * 0)]
)
def test_small_images_need_no_teacher(has_source, labels, monkeypatch):
    def as_pictures(images):
        return [Image.fromarray((255 * image[0]).byte().numpy()) for image in images]

    monkeypatch.setattr(
        schedule, "SMALL_ENCODER", replace(schedule.SMALL_ENCODER, adversarial_steps=60, refine_steps=0)
    )
    before = load(shapes.trained(batch_norm=True), size=12, mean=0, std=1)
    target = shapes.shapes(labels, seed=1)
    target = shapes.faded(target) if labels.any() else target
    result = adapt(before, as_pictures(target), source=as_pictures(shapes.SOURCE) if has_source else None, teacher=None)
    assert bool(result.to_dict()["history"]) == has_source
    assert has_source or result.method == ("pooled-bn" if labels.any() else "plain")
    assert not has_source or shapes.accuracy(result.model, shapes.SOURCE, shapes.LABELS) > 0.9
    assert shapes.accuracy(result.model, target, labels) > 0.9


def test_offline_it_goes_on_without_the_default_teacher(monkeypatch):
    monkeypatch.setattr(ensemble, "DEFAULT_TEACHER", ("nobody/nothing",))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.warns(UserWarning, match="Going on without it"):
        assert adapt(model(), pictures()[:16]).to_dict()["teacher"] == []


@pytest.mark.parametrize("with_source", [False, True])
def test_a_stopped_run_resumes_and_one_of_another_model_is_refused(with_source, teacher, tmp_path, monkeypatch):
    def run(subject):
        source = {"source": pictures(seed=0, shifted=False)} if with_source else {}
        subject = subject.replace(classes=None if with_source else CLASSES)
        return adapt(
            subject, pictures(), teacher=teacher, method="teacher", resume=tmp_path / "run", epochs=1, **source
        )

    trained_rounds, train = [], Student.train

    def die_in_the_fifth_round(stage, steps, advance):
        trained_rounds.append(steps)
        if len(trained_rounds) == 5:
            raise KeyboardInterrupt
        return train(stage, steps, advance)

    monkeypatch.setattr("unshift.training.state.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(search, "choose", lambda _, answers: len(answers) - 1)
    expected = run(model())
    monkeypatch.setattr(Student, "train", die_in_the_fifth_round)
    with pytest.raises(KeyboardInterrupt):
        run(model())
    for other in (model(build().eval()), load(trained(), **PREPROCESSING | {"mean": 0.4})):
        with pytest.raises(ValueError, match="differs in model"):
            run(other)
    resumed = run(model())
    assert len(trained_rounds) == ROUNDS + 1
    assert same_weights(resumed.model.module, expected.model.module)
    assert resumed.to_dict() == expected.to_dict()
    assert not list(tmp_path.iterdir())


def test_an_unfinished_student_of_the_last_release_starts_again(tmp_path, capsys):
    RunState(tmp_path / "run", {"method": "auto", "teacher": None}).save({"answers": torch.zeros(4)}, {"rounds": 2})
    result = adapt(model(), pictures(), teacher=None, target_labels=FEW, resume=tmp_path / "run", epochs=1)
    assert "starting again" in capsys.readouterr().err
    assert accuracy(result.model) > 0.9


def test_training_in_bfloat16_uses_the_weights_of_each_step(teacher, monkeypatch):
    losses, train = {}, Student.train

    def train_and_compare(stage, steps, advance):
        stage.bfloat16 = True
        train(stage, steps, advance)
        with torch.no_grad():
            for weight in stage.student.encoder.parameters():
                weight.neg_()
        batch = next(stage.batches(1, 0))
        for stage.bfloat16 in (True, False):
            losses[stage.bfloat16] = stage.loss(*batch).item()
        raise KeyboardInterrupt

    monkeypatch.setattr(Student, "train", train_and_compare)
    with pytest.raises(KeyboardInterrupt):
        adapt(model(), pictures(), teacher=teacher, method="teacher", **QUICK)
    assert losses[True] == pytest.approx(losses[False], rel=0.02)


def test_the_file_to_resume_from_holds_only_what_is_trained(tmp_path, monkeypatch):
    monkeypatch.setattr("unshift.adaptation.adda.schedule.is_large", lambda *_: True)
    unshift.adda(model(), pictures()[:16], pictures()[:16], steps=1, refine_steps=1, resume=tmp_path / "run")
    with safe_open(tmp_path / "run", "pt") as saved:
        names = saved.keys()
    assert "refinement.student/encoder.model.1.bias" in names
    assert not [name for name in names if name.startswith("adversarial") or name.endswith("model.0.weight")]


@pytest.mark.filterwarnings("ignore:The discriminator dominated")
@pytest.mark.parametrize("outputs", [4, 1])
def test_adda_takes_a_model_and_pictures(outputs):
    labels = LABELS % max(2, outputs)
    before = model(trained(outputs=outputs), classes=None)
    result = unshift.adda(before, pictures(labels, 0, shifted=False), pictures(labels), steps=24, refine=False)
    assert accuracy(result.model, labels) > accuracy(before, labels) + 0.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": pictures()[:7]}, "at least 8 target"),
        ({"target_labels": {"0": "purple"}}, "'purple'.*not one of the model's 4 classes"),
        ({"target_labels": {"absent.png": "red"}}, "absent.png"),
        ({"teacher": "no such teacher"}, "no such teacher is neither"),
        ({"descriptions": {"gren": "grass"}}, "did you mean 'green'"),
        ({"output": "same", "resume": "./same"}, "cannot both be written"),
        ({"method": "ada"}, "did you mean 'adda'"),
        ({"method": "adda"}, "ADDA needs source images"),
        ({"method": "teacher", "teacher": None}, "needs one"),
        ({"model": trained()}, "pass unshift.load"),
        ({"model": load(trained(), task="multilabel", **PREPROCESSING)}, "gives each image one class"),
    ],
)
def test_bad_input_is_refused_before_the_work(arguments, message, monkeypatch):
    monkeypatch.setattr(survey.Survey, "__init__", lambda *_: pytest.fail("the work began"))
    with pytest.raises(unshift.UnshiftError, match=message):
        adapt(**{"model": model(), "target": pictures()[:16]} | arguments)
