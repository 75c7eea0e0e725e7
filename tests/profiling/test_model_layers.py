import random

from workbench.profiling.bench.models import MODELS, layers, ragged


def test_the_layers_add_up_to_a_models_published_size():
    model = next(model for model in MODELS if model.name == "Llama 3 8B")
    sizes = {name: n * k for name, (n, k) in model.weights.items()}
    head = sizes.pop("head")
    norms = (2 * 32 + 1) * model.hidden
    assert 32 * sum(sizes.values()) + 2 * head + norms == 8_030_261_248


def test_a_draw_repeats_with_its_seed_and_keeps_to_its_bounds():
    drawn = layers(40, (1, 32), 5, lambda shape: shape[2] % 128 == 0)
    assert drawn == layers(40, (1, 32), 5, lambda shape: shape[2] % 128 == 0) != layers(40, (1, 32), 6)
    assert len({(layer.model, layer.name) for layer in drawn}) == 40
    assert all(1 <= layer.tokens <= 32 and layer.shape[2] % 128 == 0 for layer in drawn)


def test_ragged_counts_reach_both_ends():
    rng = random.Random(0)
    assert {ragged(rng, 1, 16) for _ in range(1000)} == set(range(1, 17))
