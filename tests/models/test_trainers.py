"""Checkpoints from each trainer's own save call give the model that the trainer would evaluate."""

import argparse
import re

import lightning
import pytest
import timm
import torch
from ema_pytorch import EMA
from lightning.pytorch import callbacks
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import nn
from torch.nn.functional import cross_entropy

from tests.data.pictures import picture
from tests.models.nets import GIVEN, NET, Net, assert_same_function
from unshift import UnshiftError
from unshift.loading import load

PHOTOS = [picture(height=70, width=84), picture(1, 93, 60)]


def batches():
    return torch.utils.data.DataLoader([(torch.randn(3, 8, 8) + label, label) for label in [0, 1, 2] * 4], 4)


class Lit(lightning.LightningModule):
    def __init__(self, classes=("a", "b", "c")):
        super().__init__()
        self.save_hyperparameters()
        self.model, self.ce = Net(), nn.CrossEntropyLoss(torch.ones(3))

    def training_step(self, batch):
        return self.ce(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "averaging",
    [
        list,
        lambda: [callbacks.StochasticWeightAveraging(0.1, swa_epoch_start=2, annealing_epochs=1, device=None)],
        lambda: [callbacks.WeightAveraging()],
    ],
)
def test_lightning(averaging, tmp_path):
    saving = callbacks.ModelCheckpoint(tmp_path, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[saving, *averaging()], **quiet)
    trainer.fit(Lit(), batches())
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    files = list(tmp_path.glob("*.ckpt"))
    assert len(files) >= 4
    for file in files:
        model = load(NET, weights=file, **GIVEN)
        assert_same_function(model, Lit.load_from_checkpoint(file).model)
        assert model.classes == ["a", "b", "c"]


def averaged(net, **options):
    ema = EMA(net, update_after_step=0, update_every=1, **options)
    for _ in range(4):
        nn.init.normal_(net.fc.weight)
        ema.update()
    return ema


@pytest.mark.parametrize("beside", [False, True])
def test_ema_pytorch(beside, tmp_path):
    ema = averaged(net := Net())
    torch.save({"model": net.state_dict(), "ema": ema.state_dict()} if beside else ema.state_dict(), tmp_path / "w.pt")
    assert not torch.equal(ema.ema_model.fc.weight, net.fc.weight)
    assert_same_function(load(NET, weights=tmp_path / "w.pt", **GIVEN), ema)


@pytest.mark.parametrize("layout", ["averaged", "teacher", "best", "never updated", "flat"])
def test_sets_that_no_library_chooses_among_are_listed_and_each_can_be_had(layout, tmp_path):
    net, other = Net(), Net()
    one, two = net.state_dict(), other.state_dict()
    checkpoint = {
        "averaged": {"model": one, "model_ema": torch.optim.swa_utils.AveragedModel(other).state_dict()},
        "teacher": {"student": one, "teacher": two},
        "best": {"last": one, "copy": one, "best": two},
        "never updated": EMA(net, ema_model=other).state_dict(),
        "flat": one | {f"ema.{name}": tensor for name, tensor in two.items()},
    }[layout]
    torch.save(checkpoint, tmp_path / "w.pt")
    with pytest.raises(UnshiftError, match="sets of weights") as refusal:
        load(NET, weights=tmp_path / "w.pt", **GIVEN)
    first, *_, last = re.search(r"; give (.*)\.$", str(refusal.value))[1].split(" or ")
    assert_same_function(load(NET, weights=first, **GIVEN), net)
    assert_same_function(load(NET, weights=last, **GIVEN), other)


def test_a_deeper_teacher_is_no_set_for_the_student(tmp_path):
    student, teacher = Net(), Net()
    teacher.body.append(nn.Linear(4, 4))
    torch.save({"teacher": teacher.state_dict(), "model": student.state_dict()}, tmp_path / "w.pt")
    assert_same_function(load(NET, weights=tmp_path / "w.pt", **GIVEN), student)


class ForMMEngine(BaseModel):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def forward(self, images, labels, mode):
        return {"loss": cross_entropy(self.net(images), labels)}


@pytest.mark.filterwarnings("ignore")
def test_mmengine(tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "_log_env", lambda *_: None)  # it starts compilers to ask for their versions
    runner = Runner(
        ForMMEngine(),
        str(tmp_path),
        train_dataloader=batches(),
        optim_wrapper={"optimizer": torch.optim.SGD((model := ForMMEngine()).parameters(), 0.1)},
        train_cfg={"by_epoch": True, "max_epochs": 1},
        custom_hooks=[{"type": "EMAHook", "momentum": 0.3}],
        env_cfg={"dist_cfg": {}},
        log_level="ERROR",
    )
    runner.model = model
    runner.train()
    (hook,) = (hook for hook in runner.hooks if type(hook).__name__ == "EMAHook")
    assert not torch.equal(hook.ema_model.module.net.fc.weight, model.net.fc.weight)
    assert_same_function(load(NET, weights=tmp_path / "epoch_1.pth", **GIVEN), hook.ema_model.module.net)


def save_as_timm(folder, model, average=None, /, **arguments):
    unset = dict.fromkeys(["gp", "bn_eps", "in_chans", "input_size", "img_size", "crop_pct", "mean", "std"])
    arguments = argparse.Namespace(**unset | {"interpolation": "", "model_kwargs": {}} | arguments)
    saver = timm.utils.CheckpointSaver(
        model, torch.optim.SGD(model.parameters()), arguments, average, checkpoint_dir=folder
    )
    saver.save_checkpoint(0, 1.0)
    return vars(arguments)


@pytest.mark.filterwarnings("error::UserWarning")
def test_timms_moving_average(tmp_path):
    plain, other = (timm.create_model("test_resnet", num_classes=4) for _ in range(2))
    save_as_timm(tmp_path, plain, timm.utils.ModelEmaV3(other), model="test_resnet", img_size=40, crop_pct=0.8)
    model = load(tmp_path)
    assert_same_function(model, other, 40)
    assert (model.preprocessing.size, model.preprocessing.short_side, model.classes) == ((40, 40), 50, None)
    assert_same_function(load("timm/test_resnet.r160_in1k", weights=f"{tmp_path}/last.pth.tar#state_dict"), plain, 40)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("test_efficientnet", {"bn_eps": 0.1, "img_size": 32}, {"bn_eps": 0.1}),
        ("test_resnet", {"gp": "max", "crop_pct": 0.6, "interpolation": "nearest"}, {"global_pool": "max"}),
        ("test_resnet", {"mean": [0.1], "input_size": [3, 32, 32]}, {}),
        ("test_resnet", {"in_chans": 1, "img_size": 32, "mean": [0.3], "std": [0.2]}, {"in_chans": 1}),
        ("test_resnet", {"model_kwargs": {"act_layer": "gelu"}, "img_size": 32}, {"act_layer": "gelu"}),
        ("test_vit", {"model_kwargs": {"img_size": 48}, "img_size": 48}, {"img_size": 48}),
        ("test_vit", {"model_kwargs": {"dynamic_img_size": True}, "img_size": 48}, {"dynamic_img_size": True}),
    ],
)
@torch.no_grad()
def test_timms_arguments_give_timms_logits_however_the_model_is_named(name, arguments, options, tmp_path):
    trained = timm.create_model(name, num_classes=3, **options).eval()
    data = timm.data.resolve_data_config(save_as_timm(tmp_path, trained, model=name, **arguments), model=trained)
    transform, mode = timm.data.create_transform(**data), "L" if options.get("in_chans") else "RGB"
    expected = trained(torch.stack([transform(photo.convert(mode)) for photo in PHOTOS]))
    (alone := load(tmp_path)).save(saved := tmp_path / "saved.safetensors")
    others = [(f"timm/{name}", tmp_path), (trained, tmp_path), (saved, None), (f"timm/{name}", saved)]
    for model in (alone, *(load(source, weights=weights) for source, weights in others)):
        torch.testing.assert_close(model(model.preprocess(PHOTOS)), expected)


def test_timms_split_batch_norm(tmp_path):
    trained = timm.layers.convert_splitbn_model(timm.create_model("test_resnet"))
    save_as_timm(tmp_path, trained, model="test_resnet", split_bn=True)
    assert_same_function(load(tmp_path), trained, 32)
