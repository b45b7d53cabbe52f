from functools import partial

import pytest
import torch

from tests.support import Variant, assert_near, network, total_loss


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_a_compiled_model_keeps_one_graph(variant):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model, _ = variant.trained(prepare=partial(torch.compile, backend=backend, fullgraph=True))
    assert_near(model, variant.trained()[0])
    assert len(graphs) == 1


def test_a_compiled_step_with_the_regularizer_inside(variant):
    assert_near(variant.trained(loss=torch.compile(total_loss, backend="aot_eager"))[0], variant.trained()[0])


def test_inductor():
    variant = Variant("representation", "mixed")
    assert_near(variant.trained(prepare=torch.compile)[0], variant.trained()[0])


def test_a_hook_added_too_late_is_named():
    variant, model = Variant("representation", "categorical"), network()
    compiled, batch = torch.compile(model, backend="eager"), variant.batch(0)
    compiled(batch.x)
    with pytest.raises(RuntimeError, match="before the first compiled call"):
        total_loss(compiled, variant.regularizer(model), batch)
