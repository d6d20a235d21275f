"""Each paper's module, compared with a reference implementation of its equations."""

import math
from itertools import product

import pytest
import torch
from torch.nn.functional import conv1d, conv2d

from roadscope.modeling.avd import ActiveVision
from roadscope.modeling.msca import CoordinateAttention
from roadscope.modeling.pma import HEAD_COUNT, DecayingAttention, PositionalModulator
from roadscope.modeling.sadh import SlenderBranch


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_msca_gates_each_cell_by_its_row_and_column():
    msca, features = CoordinateAttention(12).eval(), torch.randn(1, 12, 5, 7)

    def compute_gates(strip, strip_convs, output_conv):
        """Return the gates (C, L) of one `strip` (C, L), in isolation from the other strip."""
        reduced = msca.reduce(strip[None, :, :, None])[..., 0]
        scales = [
            conv1d(reduced, conv.weight[..., 0], padding="same")
            for conv in (msca.pointwise, *strip_convs)
        ]
        return output_conv(msca.fuse(torch.cat(scales, 1)[..., None])).sigmoid()[0, :, :, 0]

    row_gates = compute_gates(features[0].mean(2), msca.along_height, msca.rows)
    column_gates = compute_gates(features[0].mean(1), msca.along_width, msca.columns)
    actual = msca(features)[0]
    for y, x in product(range(5), range(7)):
        expected = features[0, :, y, x] * row_gates[:, y] * column_gates[:, x]
        assert torch.allclose(actual[:, y, x], expected, atol=1e-6)


def test_sadh_gates_per_channel_and_has_a_7x7_receptive_field():
    branch = SlenderBranch(1, 2, torch.nn.ReLU).eval()
    for block in branch.strips:
        block[0].weight.fill_(1)
    branch.gate.copy_(torch.tensor([0, math.log(3)]))
    impulse = torch.zeros(1, 1, 11, 11)
    impulse[..., 5, 5] = 1
    strip_response = torch.zeros(11, 11)
    strip_response[2:9, 2:9] = 2  # the sum over both hidden channels
    actual = branch(impulse, torch.full((1, 2, 11, 11), 8.0))[0]
    assert torch.allclose(actual[0], 0.5 * 8 + 0.5 * strip_response, atol=1e-3)
    assert torch.allclose(actual[1], 0.75 * 8 + 0.25 * strip_response, atol=1e-3)


def compute_decayed_weights(query, keys, position, gamma):
    """Return the attention weights (L,) of `query` (2,), at `position`, over `keys` (L, 2)."""
    decay = torch.stack([gamma ** abs(position - index) for index in range(len(keys))])
    return (keys @ query / math.sqrt(2)).softmax(0) * decay


def test_pma_applies_decay_along_each_axis_after_softmax():
    attention, tokens = DecayingAttention(8), torch.randn(1, 3, 4, 8)
    query, key, value = (p(tokens)[0] for p in (attention.query, attention.key, attention.value))
    column_output = torch.zeros(3, 4, 8)
    for head in range(HEAD_COUNT):
        channels, gamma = slice(2 * head, 2 * head + 2), attention.decay[head].sigmoid()
        row_output = torch.zeros(3, 4, 2)
        for y, x in product(range(3), range(4)):
            weights = compute_decayed_weights(query[y, x, channels], key[y, :, channels], x, gamma)
            row_output[y, x] = weights @ value[y, :, channels]
        for y, x in product(range(3), range(4)):
            weights = compute_decayed_weights(query[y, x, channels], key[:, x, channels], y, gamma)
            column_output[y, x, channels] = weights @ row_output[:, x]
    local_context = attention.local(value.permute(2, 0, 1)).permute(1, 2, 0)
    expected = attention.out(column_output + local_context)
    assert torch.allclose(attention(tokens)[0], expected, atol=1e-5)


def test_positional_modulator_applies_three_residual_steps():
    block, features = PositionalModulator(8).eval(), torch.randn(1, 8, 3, 4)
    encoded = (features + block.position(features)).permute(0, 2, 3, 1)
    attended = encoded + block.attend[1](block.attend[0](encoded))
    expected = attended + block.feed[1](block.feed[0](attended))
    assert torch.allclose(block(features), expected.permute(0, 3, 1, 2), atol=1e-6)


def test_avd_pools_middle_branch_in_parallel_and_far_branch_in_series():
    avd, features = ActiveVision(8).eval(), torch.randn(1, 8, 6, 7)
    middle = avd.middle(features)
    max_pooled = torch.zeros_like(middle)
    for y, x in product(range(6), range(7)):
        window = middle[..., max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3]
        max_pooled[..., y, x] = window.amax((2, 3))

    def pool_mean(maps):
        return conv2d(maps, torch.full((2, 1, 5, 5), 1 / 25), padding=2, groups=2)

    far = pool_mean(avd.far(features))
    far_outputs = [far, pool_mean(far), pool_mean(pool_mean(far))]
    branch_outputs = [avd.near(features), max_pooled, pool_mean(middle), *far_outputs]
    assert torch.allclose(avd(features), avd.merge(torch.cat(branch_outputs, 1)), atol=1e-5)
