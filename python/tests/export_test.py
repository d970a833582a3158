"""The exporter, up to the compiler, which is too slow for these. small_model.py runs that."""

import random
import tempfile
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torch
from small_model import SmallModel, make_data
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.functional import cross_entropy, dropout
from torch.utils.checkpoint import checkpoint

import convoy
from convoy import checking, exporter, indices, tracing
from convoy.function import ModelFunction
from convoy.state import state_of

EXAMPLE = {"x": torch.linspace(-1, 2, 12).view(4, 3), "y": torch.tensor([0, 1, -100, 1])}


def classify(model, x, y):
    return cross_entropy(model(x), y)


def function_of(loss_fn=classify, model=None, example=EXAMPLE, autocast=None):
    model = model or nn.Linear(3, 2)
    function = ModelFunction(model, loss_fn, state_of(model), example, autocast, training=True)
    function.find_changed_buffers()
    return function


def check(function, spoil=lambda results: results):
    """Checks the traced graph, which stands in for the compiled one."""
    trace = tracing.trace(function)
    return checking.check(function, trace, lambda tensors: spoil(list(trace.graph(*tensors))))


class RefusalTest(unittest.TestCase):
    def refusal(self, loss_fn, model=None, example=EXAMPLE, **options):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.pt2")
            with self.assertRaises(convoy.ExportError) as caught:
                convoy.export(model or nn.Linear(3, 2), example, path, loss_fn=loss_fn, **options)
            self.assertEqual(list(Path(folder).iterdir()), [])
        return str(caught.exception)

    def test_a_choice_by_value_is_quoted_with_its_file_and_line(self):
        def loss_fn(model, x, y):
            if x.sum() > 0:
                x = -x
            return classify(model, x, y)

        message = self.refusal(loss_fn)
        line = loss_fn.__code__.co_firstlineno + 1
        self.assertIn(f"export_test.py:{line}, in loss_fn\n    if x.sum() > 0:", message)
        self.assertIn("torch.where", message)

    def test_a_detour_through_numpy_is_quoted(self):
        message = self.refusal(lambda model, x, y: classify(model, torch.tensor(x.numpy()), y))
        self.assertRegex(message, r"cannot be traced:\n.*\n.*x\.numpy\(\)")

    def test_a_fixed_number_of_rows_is_quoted(self):
        message = self.refusal(lambda model, x, y: classify(model, x.view(4, 3), y))
        self.assertRegex(message, r"only for batches of 4 rows:\n.*\n.*x\.view\(4, 3\)")

    def test_randomness_that_a_graph_would_get_wrong(self):
        message = self.refusal(lambda model, x, y: classify(model, x * random.random(), y))
        self.assertIn("random numbers from Python", message)

        def recomputes(model, x, y):
            return checkpoint(lambda: dropout(model(x)).square(), use_reentrant=False).mean()

        self.assertIn("Turn activation checkpointing off", self.refusal(recomputes))

    def test_outputs_that_are_no_loss(self):
        self.assertIn("shape [4, 2]", self.refusal(lambda model, x, y: model(x)))
        self.assertIn("without a loss", self.refusal(lambda model, x, y: {"scores": model(x)}))
        self.assertIn("nothing to train", self.refusal(lambda model, x, y: x.sum()))
        self.assertIn("is nan", self.refusal(lambda model, x, y: model(x).sum() * torch.nan))

    def test_wrong_arguments(self):
        self.assertIn("dict of tensors", self.refusal(classify, example=tuple(EXAMPLE.values())))
        self.assertIn("'y' must be a tensor", self.refusal(classify, example={**EXAMPLE, "y": 1}))
        self.assertIn("'y' has 2", self.refusal(classify, example={**EXAMPLE, "y": torch.ones(2)}))
        self.assertIn("argument 'z'", self.refusal(classify, example={"z": EXAMPLE["x"]}))
        self.assertIn("loss scale", self.refusal(classify, autocast=torch.float16))

    def test_a_forward_pass_that_changes_a_parameter(self):
        model = nn.Embedding(2, 3, max_norm=0.01)
        message = self.refusal(lambda model, x, y: model(y.clamp(0)).sum(), model)
        self.assertIn("changes the parameter 'weight'", message)


class AcceptanceTest(unittest.TestCase):
    def warnings_of(self, model, loss_fn=classify):
        """Exports `model`, which must get as far as the compiler."""
        with (
            tempfile.TemporaryDirectory() as folder,
            warnings.catch_warnings(record=True, action="always") as caught,
            mock.patch.object(exporter, "_compile", side_effect=InterruptedError),
            self.assertRaises(InterruptedError),
        ):
            convoy.export(model, EXAMPLE, Path(folder, "model.pt2"), loss_fn=loss_fn)
        return [str(warning.message) for warning in caught]

    def test_trainable_parts_in_evaluation_mode_are_named(self):
        frozen = nn.Linear(3, 3).requires_grad_(False).eval()
        model = nn.Sequential(frozen, nn.Sequential(nn.Linear(3, 3)).eval(), nn.Linear(3, 2))
        (message,) = self.warnings_of(model)
        self.assertRegex(message, r"leaves them: '1'\. .*model\.train\(\)")
        self.assertEqual(self.warnings_of(model.train()), [])
        self.assertEqual(self.warnings_of(model.eval()), [])

    def test_a_random_mask_selects_some_targets_in_the_check(self):
        for chosen in (
            lambda y: torch.rand(y.shape) < 0.15,
            lambda y: torch.rand_like(y, dtype=torch.bfloat16) > 0.5,
            lambda y: torch.empty(y.shape).uniform_(-1, 1) < -0.7,
            lambda y: torch.bernoulli(torch.full(y.shape, 0.5)) == 0,
        ):

            def loss_fn(model, x, y, chosen=chosen):
                return classify(model, x, y.where(chosen(y), -100))

            self.assertEqual(self.warnings_of(nn.Linear(3, 2), loss_fn), [])
            function = function_of(loss_fn)
            check(function)
            self.assertTrue(0 < function(function.arguments(40)).scalars["tokens"] < 20)

    def test_wrapped_tensors_have_the_names_of_the_state_dict(self):
        inner = nn.Sequential(checkpoint_wrapper(nn.BatchNorm1d(3).eval()), nn.Linear(3, 2))
        for model in (inner, checkpoint_wrapper(inner)):
            function = function_of(model=model)
            saved = [tensor.names[0] for tensor in function.state if tensor.role != "constant"]
            self.assertCountEqual(saved, model.state_dict())
            self.assertEqual(len(function(function.arguments(4)).gradients), 4)


class CheckTest(unittest.TestCase):
    def test_a_wrong_gradient_is_named_in_spite_of_dropout(self):
        function = function_of(None, SmallModel(), make_data(12))
        self.assertEqual(check(function), {"min_rows": 1})
        with self.assertRaisesRegex(convoy.ExportError, "gradient of 'head.bias' differs"):
            check(function, lambda results: [*results[:-1], results[-1] * 1.1])

    def test_a_choice_by_the_number_of_rows_is_quoted_or_becomes_a_limit(self):
        def chooses_at(rows):
            return lambda model, x, y: classify(model, x * 9 if x.shape[0] > rows else x, y)

        with self.assertRaisesRegex(convoy.ExportError, r"(?s)for 21 rows.*x.shape\[0\] > rows"):
            check(function_of(chooses_at(20)))
        self.assertEqual(check(function_of(chooses_at(500)))["max_rows"], 500)

    def test_a_counter_in_python_is_noticed(self):
        factors = iter(range(1, 100))
        with self.assertRaisesRegex(convoy.ExportError, "what Python computed once"):
            check(function_of(lambda model, x, y: classify(model, x, y) * next(factors)))

    def test_batch_norm_of_vectors_needs_two_rows(self):
        model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
        self.assertEqual(check(function_of(model=model)), {"min_rows": 2})


class TraceTest(unittest.TestCase):
    def test_the_tokens_are_those_given_or_of_the_cross_entropy_or_else_the_rows(self):
        def tokens(loss_fn):
            function = function_of(loss_fn)
            return tracing.trace(function).graph(*function.arguments(8))[1].item()

        self.assertEqual(tokens(lambda m, x, y: {"loss": m(x).mean(), "tokens": (y > 0).sum()}), 4)
        self.assertEqual(tokens(lambda m, x, y: classify(m, x, y) + m.bias.sum()), 6)
        weights = torch.tensor([1.0, 5.0])
        self.assertEqual(tokens(lambda m, x, y: cross_entropy(m(x), y, weights)), 22)
        self.assertEqual(tokens(lambda m, x, y: m(x).mean()), 8)

    def test_autocast_computes_in_bfloat16_and_gives_float32_gradients(self):
        function = function_of(autocast=torch.bfloat16)
        trace = tracing.trace(function)
        (product,) = trace.graph.graph.find_nodes(
            op="call_function", target=torch.ops.aten.addmm.default
        )
        self.assertEqual(product.meta["val"].dtype, torch.bfloat16)
        self.assertEqual({g.dtype for g in trace.results.gradients.values()}, {torch.float32})

    def test_an_assigned_buffer_is_returned_and_the_model_is_left_alone(self):
        def loss_fn(model, x, y):
            model.seen = model.seen + x.sum()
            return classify(model, x, y)

        model = nn.Linear(3, 2).eval()
        model.register_buffer("seen", torch.tensor(1.0), persistent=False)
        function = function_of(loss_fn, model)
        self.assertEqual(function.state[2].role, "buffer")
        self.assertAlmostEqual(
            tracing.trace(function).graph(*function.arguments(4))[2].item(), 7, 5
        )
        self.assertEqual((model.seen, model.training, model.weight.grad), (1, False, None))

    def test_indices_get_their_limits(self):
        function = function_of(None, SmallModel(), make_data(4))
        limits = indices.limits_of(tracing.trace(function).graph)
        self.assertEqual(list(limits.values()), [{"limit": 16}, {"limit": 16, "ignored": -100}])
        shifted = function_of(lambda model, x, y: classify(model, x, y.add_(1).clamp_(0, 1)))
        self.assertEqual(indices.limits_of(tracing.trace(shifted).graph), {})
