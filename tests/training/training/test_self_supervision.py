"""Tests of the self-supervised paper's equations against reference loops and closed forms."""

import math

import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from roadscope.modeling.architecture import EncoderConfig
from roadscope.modeling.vit import saliency
from roadscope.modeling.vit.encoder import Encoder
from roadscope.modeling.vit.fusion import ScaleFusion, select_output_layers
from roadscope.modeling.vit.pretext_heads import patchify, unpatchify
from roadscope.modeling.vit.prompts import PromptGenerator
from roadscope.training.losses import self_supervised as ssl


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_texture_saliency_matches_opencv_reference():
    gray = (
        np.random.default_rng(0).random((32, 32), np.float32)
        * np.linspace(0, 1, 32, dtype="f") ** 2
    )
    dx, dy = (cv2.Sobel(gray, -1, *d, borderType=cv2.BORDER_REPLICATE) for d in ((1, 0), (0, 1)))
    gradients = sum(abs(math.cos(a) * dx + math.sin(a) * dy) for a in np.arange(8) * math.pi / 8)
    is_edge, padded = (np.pad(x, 5, "edge") for x in (gradients > gradients.mean(), gray))
    variance = np.zeros((32, 32))
    for y, x in np.ndindex(32, 32):
        density = is_edge[y : y + 11, x : x + 11].mean()
        radius = 5 if density < 0.25 else 3 if density < 0.5 else 1
        variance[y, x] = padded[
            y + 5 - radius : y + 6 + radius, x + 5 - radius : x + 6 + radius
        ].var()
    gradients, variance = ((x - x.min()) / np.ptp(x) for x in (gradients, variance))
    softmax = np.exp(0.6 * gradients + 0.4 * variance)
    expected = (softmax / softmax.sum()).reshape(2, 16, 2, 16).sum((1, 3))
    actual = saliency.compute_texture_saliency(torch.from_numpy(255 * gray).expand(1, 3, -1, -1))
    assert actual[0, 0].numpy() / 4 == pytest.approx(expected, rel=1e-4)


def test_only_ridge_saliency_ranks_crack_above_paint():
    road = torch.normal(120, 3, (1, 1, 16, 64)).repeat(1, 3, 1, 1)
    road[..., 23:25], road[..., 52:60] = 70, 240
    assert saliency.compute_ridge_saliency(road).argmax() == 1
    assert saliency.compute_texture_saliency(road).argmax() == 3


def test_schedules_match_closed_form():
    assert ssl.compute_masking_rates(50 / 200) == pytest.approx((0.65, 0.45))
    assert ssl.compute_masking_rates(1) == pytest.approx((0.8, 0.4), abs=1e-3)
    assert [ssl.compute_reconstruction_weight(t / 200) for t in (0, 100, 200)] == [2, 1.25, 0.5]


def test_split_patches_masks_each_group_at_its_rate():
    ranks = torch.stack([torch.randperm(100) for _ in range(4)])
    visible_indices, masked_indices = ssl.split_patches(
        ranks.float(), torch.rand(4, 100), 0.3, (0.8, 0.4)
    )
    assert (
        torch.cat([visible_indices, masked_indices], 1).sort().values.tolist()
        == [list(range(100))] * 4
    )
    is_salient = ranks.gather(1, masked_indices) >= 70
    assert (is_salient.sum(1).tolist(), (~is_salient).sum(1).tolist()) == ([24] * 4, [28] * 4)


def test_encoder_output_is_independent_of_masked_patches():
    encoder = Encoder(EncoderConfig(width=16, depth=3, heads=2))
    images = 255 * torch.rand(1, 3, 32, 32)
    edited_images, visible_indices = images.clone(), torch.tensor([[0, 2, 3]])
    edited_images[..., :16, 16:] = 0
    assert torch.equal(
        encoder.forward_scales(images, visible_indices)[-1],
        encoder.forward_scales(edited_images, visible_indices)[-1],
    )
    assert patchify(edited_images)[0, 1].abs().sum() == 0
    assert torch.equal(unpatchify(patchify(images), 2), images.permute(0, 2, 3, 1))


def test_contrastive_loss_matches_reference_loop():
    views, total = torch.randn(8, 5), 0
    for i in range(8):
        similarities = [math.exp(cosine_similarity(views[i], other, 0) / 0.07) for other in views]
        total -= math.log(
            similarities[(i + 4) % 8] / sum(similarities[k] for k in range(8) if k != i)
        )
    assert ssl.contrastive_loss(views[:4], views[4:]) == pytest.approx(total / 8, rel=1e-5)


@torch.no_grad()
def test_fusion_matches_reference_loop():
    assert select_output_layers(12) == [3, 7, 11]
    fusion, layers = ScaleFusion(4), torch.randn(3, 2, 5, 4)
    for parameter in fusion.parameters():
        parameter.normal_()
    for image_index, actual in enumerate(fusion(fusion.project_scales(layers))):
        projected = [layers[s, image_index] @ fusion.projections[s].weight.T for s in range(3)]
        scores = [fusion.query @ (fusion.keys[s].weight @ projected[s].mean(0)) for s in range(3)]
        weights = torch.stack(scores).softmax(0)
        expected = sum(weights[s] * projected[s] @ fusion.values[s].weight.T for s in range(3))
        assert torch.allclose(actual, expected, atol=1e-4)


def test_consistency_loss_and_feature_spread_match_closed_form():
    x_vector, y_vector = torch.tensor([[3.0, 0]]), torch.tensor([[0, 5.0]])
    # Four ordered pairs are √2 apart.
    assert ssl.consistency_loss([x_vector, 2 * x_vector, y_vector]) == 4 * 2
    assert ssl.compute_feature_spread(torch.cat([x_vector, 2 * x_vector])) == 0
    assert ssl.compute_feature_spread(torch.cat([x_vector, -x_vector])) == 1


def test_mmd_loss_matches_reference_loop():
    source, target = normalize(torch.randn(4, 3)), normalize(torch.randn(6, 3) + 1)

    def compute_mean_kernel(first, second):
        squares = [math.dist(a, b) ** 2 for a in first for b in second]
        return np.mean([math.exp(-d / (2 * width**2)) for d in squares for width in (0.1, 1, 10)])

    expected = (
        compute_mean_kernel(source, source)
        + compute_mean_kernel(target, target)
        - 2 * compute_mean_kernel(source, target)
    )
    assert ssl.mmd_loss(3 * source, target) == pytest.approx(expected, abs=1e-5)


def test_prompts_are_learned_tokens_plus_per_image_offset():
    generator = PromptGenerator(768, 12)
    assert generator.tokens.numel() == 92_160
    torch.nn.init.normal_(generator.offset[-1].weight)
    offsets = generator(torch.randn(2, 768), torch.ones(2, 1, 14, 14)) - generator.tokens[:, None]
    assert torch.allclose(offsets[0], offsets[11], atol=1e-4)
    assert not torch.allclose(offsets[0, 0], offsets[0, 1])
