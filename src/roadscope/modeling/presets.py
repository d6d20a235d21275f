"""The named architectures, each with its default input size."""

from typing import NamedTuple

from roadscope.errors import RoadscopeError
from roadscope.modeling.architecture import Architecture, CspConfig, EncoderConfig, PaperModule


class Preset(NamedTuple):
    architecture: Architecture
    input_size: int  # in pixels


def _create_yolo_preset(config: CspConfig, *modules: PaperModule) -> Preset:
    return Preset(Architecture(backbone="csp", csp=config, modules=modules), 640)


_V5S = CspConfig(family="v5", depth=0.33, width=0.5)
_V8S = CspConfig(family="v8", depth=0.33, width=0.5)
_VIT_BASE = EncoderConfig(width=768, depth=12, heads=12, norm_epsilon=1e-12)
_DINO_SMALL = EncoderConfig(
    width=384,
    depth=12,
    heads=6,
    layer_scale=True,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
)
_DINO_BASE = _DINO_SMALL.model_copy(update={"width": 768, "heads": 12})
_MOBILENET = Architecture(backbone="mobilenetv4_conv_small.e2400_r224_in1k", drop_last_stages=1)

PRESETS = {
    "road-small": Preset(_MOBILENET, 448),
    "road-base": Preset(_MOBILENET.model_copy(update={"neck_channels": (96, 192, 256)}), 640),
    "road-convnext": Preset(
        Architecture(backbone="convnext_tiny.in12k_ft_in1k", neck_channels=(128, 192, 256)), 640
    ),
    "road-resnet18": Preset(
        Architecture(backbone="resnet18.a1_in1k", neck_channels=(96, 128, 192)), 512
    ),
    "yolov8s": _create_yolo_preset(_V8S),
    "msca-sadh-s": _create_yolo_preset(_V8S, "msca", "sadh"),
    "msca-sadh-l": _create_yolo_preset(
        CspConfig(family="v8", depth=1, width=1, max_channels=512), "msca", "sadh"
    ),
    "yolov5s": _create_yolo_preset(_V5S),
    "avd-yolo": _create_yolo_preset(_V5S, "pma", "avd"),
    "yolo11n": _create_yolo_preset(CspConfig(family="11", depth=0.5, width=0.25)),
    "vit-b16": Preset(
        Architecture(backbone="google/vit-base-patch16-224-in21k", encoder=_VIT_BASE), 224
    ),
    "vit-small": Preset(Architecture(backbone="facebook/dinov2-small", encoder=_DINO_SMALL), 224),
    "vit-base": Preset(Architecture(backbone="facebook/dinov2-base", encoder=_DINO_BASE), 224),
    # For tests and quick experiments. It has no pretrained weights.
    "vit-micro": Preset(
        Architecture(backbone="", encoder=EncoderConfig(width=64, depth=3, heads=2)), 96
    ),
}


def get_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise RoadscopeError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]
