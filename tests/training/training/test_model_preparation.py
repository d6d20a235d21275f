"""Tests of module replacement, the weight average and the allocator setting."""

import ctypes
import platform
from unittest.mock import Mock

import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from roadscope.training import distributed
from roadscope.training.hardware import Hardware, configure_malloc
from roadscope.training.optimizer import ModelEma

CPU = Hardware(torch.device("cpu"))


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, stride=2, groups=4),
        nn.BatchNorm2d(4),
        BatchNormAct2d(4).eval(),
        nn.Conv2d(4, 4, 1),
    )


def test_replaced_modules_keep_parameters_keys_and_modes(model, monkeypatch):
    modules, parameters, keys = list(model), list(model.parameters()), list(model.state_dict())
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    CPU.prepare_model(model)
    distributed.convert_sync_batchnorm(model)
    assert [module in modules for module in model] == [False, False, False, True]
    assert list(map(type, modules)) == [nn.Conv2d, nn.BatchNorm2d, BatchNormAct2d, nn.Conv2d]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == keys
    assert [module.training for module in model] == [True, True, False, True]
    images = torch.randn(2, 4, 9, 9)
    assert torch.equal(model.eval()(images), nn.Sequential(*modules).eval()(images))


@pytest.mark.parametrize(("step", "decay"), [(1, 1 / 21), (20, 0.5), (10**6, 0.999)])
def test_ema_averages_float_tensors_and_keeps_integer_buffers(model, step, decay):
    ema = ModelEma(model)
    model[1].running_mean += 1
    model[1].num_batches_tracked += 7
    ema.update(model, step)
    assert ema.module[1].running_mean.tolist() == pytest.approx([1 - decay] * 4)
    assert ema.module[1].num_batches_tracked == 0


def test_only_configure_malloc_calls_mallopt(model, monkeypatch):
    libc = Mock()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: libc)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.41"))
    CPU.prepare_model(model)
    libc.mallopt.assert_not_called()
    configure_malloc("cpu")
    assert libc.mallopt.call_count == 2
