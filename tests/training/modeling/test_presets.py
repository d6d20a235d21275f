"""Training, export and size of every preset, and loading of Hugging Face weights."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import roadscope
from roadscope.boxes import box_iou
from roadscope.exporting.onnx_graph import save_onnx_model, trace_checkpoint
from roadscope.inference.engines.base import get_output_names
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.model import Model
from roadscope.media.image_source import ArrayImage
from roadscope.modeling.architecture import EncoderConfig
from roadscope.modeling.builder import build_network
from roadscope.modeling.checkpoint import load_checkpoint, save_checkpoint
from roadscope.modeling.deployable import TorchEngine, to_network_input
from roadscope.modeling.presets import PRESETS
from roadscope.modeling.vit.encoder import Encoder
from roadscope.modeling.vit.hub import load_hub_weights
from roadscope.training.losses.assigner import assign_targets
from roadscope.training.losses.detection import detection_losses

pytestmark = pytest.mark.slow


def reduce_depth(architecture):
    """Return `architecture` with fewer repeated blocks, which would only slow the test down."""
    if architecture.encoder:
        return architecture.replace_encoder_config(depth=3)
    csp = architecture.csp and architecture.csp.model_copy(update={"depth": 0.1})
    return architecture.model_copy(update={"csp": csp})


ARCHITECTURES = {name: reduce_depth(preset.architecture) for name, preset in PRESETS.items()}
ARCHITECTURES["road-small-with-all-modules"] = ARCHITECTURES["road-small"].model_copy(
    update={"modules": ("avd", "msca", "pma", "sadh")}
)
CLASSES = ("a", "b")
BOXES = np.array([[4, 8, 30, 40], [34, 20, 60, 50]])


def create_training_images():
    """Return uint8 (2, 64, 64, 3): a dark rectangle of class a, and a bright one of class b."""
    pixels = np.random.default_rng(0).integers(100, 140, (2, 64, 64, 3), np.uint8)
    for image, (x1, y1, x2, y2), gray_level in zip(pixels, BOXES, (10, 250), strict=True):
        image[y1:y2, x1:x2] = gray_level
    return pixels


def predicts_all_labels(model, pixels):
    """Return whether `model` predicts the class, and a detector the box, of both `pixels`."""

    def predicts_label(image, box, label):
        prediction = model.predict(ArrayImage(image), conf=0.2)
        if model.info.task == "classify":
            return prediction.categories[label] > 0.8
        return any(
            detection.label == label and box_iou(np.array([detection.box]), box[None]) > 0.7
            for detection in prediction.detections[:1]
        )

    return all(map(predicts_label, pixels, BOXES, CLASSES, strict=True))


def overfit_network(network, info, pixels):
    """Train `network` on `pixels` until it predicts their labels, for at most 150 steps."""
    learning_rate = 2e-3 if info.task == "detect" else 1e-4 if network.encoder.width > 64 else 3e-3
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, fused=True)
    images, class_ids = to_network_input(torch.from_numpy(pixels)), torch.arange(2)
    for _ in range(30):
        for _ in range(5):
            output = network.train()(images)
            if info.task == "classify":
                loss = cross_entropy(output, class_ids)
            else:
                boxes = torch.Tensor(BOXES)[:, None]
                assignment = assign_targets(output.cells, boxes, class_ids[:, None])
                loss = sum(detection_losses(output.cells, assignment, torch.ones(2, 2)).values())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.optim.swa_utils.update_bn([images.repeat(4, 1, 1, 1)], network)
        if predicts_all_labels(Model(TorchEngine(network, info)), pixels):
            return


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_preset_overfits_and_its_exported_checkpoint_matches_pytorch(tmp_path, name):
    torch.manual_seed(0)
    architecture, pixels = ARCHITECTURES[name], create_training_images()
    task = "classify" if architecture.encoder else "detect"
    info = ModelInfo(task=task, classes=CLASSES, input_size=64)
    network = build_network(architecture, info)
    overfit_network(network, info, pixels)

    checkpoint_path, onnx_path = tmp_path / "model.safetensors", tmp_path / "model.onnx"
    save_checkpoint(checkpoint_path, network, architecture, info)
    save_onnx_model(trace_checkpoint(load_checkpoint(checkpoint_path)), info, onnx_path)
    exported_model, output_names = roadscope.load_model(onnx_path), get_output_names(info)
    assert predicts_all_labels(exported_model, pixels)

    wide_image = np.hstack(pixels)
    actual_outputs = exported_model.engine.run(wide_image, output_names)
    expected_outputs = TorchEngine(network, info).run(wide_image, output_names)
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert actual == pytest.approx(expected, rel=1e-3, abs=0.01)
    for path in tmp_path.iterdir():  # pytest would keep these hundreds of megabytes
        path.unlink()


def test_preset_sizes_match_published_values():
    four_classes, nine_classes = ({size.name: size for size in roadscope.models(n)} for n in (4, 9))
    assert four_classes["yolov8s"].parameters == pytest.approx(11_127_132, rel=1e-4)
    assert four_classes["yolov8s"].gflops == pytest.approx(28.6, rel=0.01)
    assert nine_classes["yolo11n"].parameters == pytest.approx(2_583_907, rel=1e-4)
    assert four_classes["msca-sadh-s"].parameters == pytest.approx(12.1e6, rel=0.05)


@pytest.mark.parametrize("family", ["ViT", "Dinov2"])
@torch.no_grad()
def test_encoder_with_hub_weights_matches_transformers(tmp_path, family):
    import transformers  # imported here because it would slow down test collection

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    hub_config = getattr(transformers, f"{family}Config")(
        **sizes, intermediate_size=128, image_size=64, patch_size=16, layer_norm_eps=1e-6
    )
    reference = getattr(transformers, f"{family}Model")(hub_config).eval()
    for parameter in reference.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    reference.save_pretrained(tmp_path)
    config = EncoderConfig(width=32, depth=3, heads=2, grid=4, layer_scale=family != "ViT")
    encoder = Encoder(config)
    load_hub_weights(encoder, str(tmp_path))
    images = 255 * torch.rand(2, 3, 64, 64)
    expected = reference(images / 127.5 - 1).last_hidden_state
    assert torch.allclose(encoder(images), expected, atol=1e-4)
