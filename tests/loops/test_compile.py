from functools import partial

import pytest
import torch

from tests.support import Variant, assert_near, assert_same, network, total_loss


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
    compiled = torch.compile(total_loss, backend="aot_eager")
    assert_near(variant.trained(loss=compiled, weight=1)[0], variant.trained(weight=1)[0], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "weight"), [("representation", 1), ("decision", None)])
def test_inductor(target, weight):
    """The graph hides a hidden layer's gradient, so there a weight that is not given would be searched for."""
    variant = Variant(target, "mixed")
    assert_near(variant.trained(prepare=torch.compile, weight=weight)[0], variant.trained(weight=weight)[0])


def test_a_hook_added_too_late_is_named():
    variant, model = Variant("representation", "categorical"), network()
    compiled, batch = torch.compile(model, backend="eager"), variant.batch(0)
    compiled(batch.x)
    with pytest.raises(RuntimeError, match="before the first compiled call"):
        total_loss(compiled, variant.regularizer(model), batch)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="torch refuses it in its own words")
def test_a_whole_step_as_one_graph_is_refused_with_the_way_round():
    variant = Variant("decision", "categorical")
    with pytest.raises(Exception, match="compile the model alone"):
        variant.trained(loss=torch.compile(total_loss, backend="eager", fullgraph=True))


def test_a_queued_z_outlives_its_memory(variant):
    """Under mode="reduce-overhead", each pass of the graph writes over what the hook kept from the last."""

    def run(overwrite):
        reg = variant.regularizer(model := network())
        for batch in map(variant.batch, range(3)):
            model(batch.x)
            kept = reg._loop.capture.newest.z
            reg.penalty(None, batch.f, batch.s).backward()
            if overwrite:
                kept.detach().zero_()
        reg.adversary_step()
        return reg

    assert_same(run(True), run(False))
