"""Hand-worked proofs, and faults that look harmless and are not."""

import numpy as np
import pytest

from faultsim import FaultList, InputError, Label, Output, Simulator
from faultsim.graph import GraphBuilder, Port
from faultsim.proofs import program, prover, questions
from tests.support.proof_networks import dense_network
from tests.support.random_networks import as_model

# act1[0] follows x[0], act1[1] never fires, and act1[2] feeds nothing.
PLAIN = dense_network(([[1, 0], [-1, -1], [0, 1]], [0, -1, 0]), ([[1, 2, 0], [-1, 0, 0]], [-0.5, 0.5]))


def reason(model, fault, observe=None, low=0, high=1):
    faults = FaultList.of(model, [fault])
    return (
        Simulator(model, threads=1)
        .prove(faults, low, high, observe=observe or Output(), time_limit=120)
        .get(0)
    )


def detects(model, fault, inputs, observe=None):
    faults = FaultList.of(model, [fault])
    return (
        Simulator(model, threads=1)
        .detect(np.array(inputs), faults, observe=observe or Output())
        .detected()[0]
    )


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (("act1", [1], "stuck", 0), prover.CONSTANT),
        (("act1", [1], "bit0", 30), prover.NO_VALUE),
        (("w1", [0, 0], "bit1", 23), prover.NO_BIT),
        ([("w1", [0, 0], "flip", 30)] * 2, prover.NO_BIT),
        (("w2", [0, 1], "stuck", 1e30), prover.NO_VALUE),
        (("act1", [2], "stuck", 6), prover.UNREACHABLE),
        (("b1", [1], "stuck", -0.9), prover.UNREACHABLE),
        (("w2", [0, 0], "flip", 3), prover.TOO_SMALL),
    ],
)
@pytest.mark.parametrize("observe", [Label(), Output()])
def test_each_reason(fault, expected, observe):
    assert reason(PLAIN, fault, observe).startswith(expected)


@pytest.mark.parametrize(
    "fault",
    [
        ("act1", [1], "stuck", 6),
        ("act1", [2], "stuck", np.inf),  # 0 times infinity is NaN
        ("act1", [2], "flip", 30),  # bit 30 of 1.0
        ("w2", [0, 1], "stuck", np.inf),
        ("act1", [0], "stuck", np.nan),
        ("b1", [1], "stuck", 1),
        [("act1", [2], "stuck", 6), ("w2", [1, 2], "stuck", 1)],
        [("b1", [1], "stuck", -0.1), ("w1", [1, 0], "stuck", 0.9)],
    ],
)
@pytest.mark.parametrize("observe", [Label(), Output()])
def test_a_detectable_fault_is_not_proved(fault, observe):
    assert detects(PLAIN, fault, [[0, 0], [1, 1], [1, 0], [0.4, 0]], observe)
    assert reason(PLAIN, fault, observe) is None


def test_the_range_and_the_guard_count():
    assert reason(PLAIN, ("act1", [1], "stuck", 0), low=-1) is None
    assert reason(PLAIN, ("act1", [1], "stuck", 0), low=[-0.5, -0.25]) is not None
    moved = ("b2", [0], "stuck", -0.6)
    assert reason(PLAIN, moved, Output(guard=0.11)) and not reason(PLAIN, moved, Output(guard=0.09))
    assert reason(PLAIN, moved, Label(guard=0.06)) and not reason(PLAIN, moved, Label(guard=0.04))
    assert reason(PLAIN, ("w2", [0, 0], "flip", 3), Output(guard=0)) is None


def test_neurons_that_share_inputs_need_linear_bounds():
    model = dense_network(([[1], [1]], [1, 1]), ([[1, -1]], [-0.1]), ([[1]], [0]))
    assert reason(model, ("act2", [0], "stuck", 0)) == f"{prover.CONSTANT} (linear bounds)"


@pytest.mark.parametrize(("bias", "expected"), [(-0.01, f"{prover.CONSTANT} (MILP)"), (0.02, None)])
def test_relus_that_cancel_need_the_solver(bias, expected):
    model = dense_network(([[1], [1]], [0, 0]), ([[1, -1]], [bias]), ([[1]], [0]))
    assert reason(model, ("act2", [0], "stuck", 0), low=-1) == expected


def test_a_needle_that_no_probe_finds_is_not_proved_dead():
    """act2 fires only within 0.0001 of one point of the square."""
    centre = np.array([0.3137, 0.7291])
    first = np.vstack([np.eye(2), -np.eye(2)]), np.append(-centre, centre)
    model = dense_network(first, ([[-1000] * 4], [0.1]), ([[1]], [0]))
    assert detects(model, ("act2", [0], "stuck", 0), [centre])
    assert reason(model, ("act2", [0], "stuck", 0)) is None


@pytest.mark.parametrize(("work", "asked"), [(120, True), (6, False)])
def test_a_detection_is_not_asked_about_with_less_work_than_its_excitation_took(monkeypatch, work, asked):
    """act2 fires only within 0.0001 of one point."""
    model = dense_network(([[1], [-1]], [-0.3137, 0.3137]), ([[-1000] * 2], [0.1]), ([[1]], [0]))
    questions_asked = []
    detection = questions.detection
    monkeypatch.setattr(
        program.Program, "solve", lambda _, work, **__: work.spend(4) or program.Answer.possible
    )
    monkeypatch.setattr(prover.Probes, "refutes", lambda *_: False)
    monkeypatch.setattr(prover.Probes, "detected", lambda *_, **__: np.zeros(1, bool))
    monkeypatch.setattr(
        questions,
        "detection",
        lambda *given, **named: questions_asked.append(1) or detection(*given, **named),
    )
    faults = FaultList.of(model, [("act2", [0], "stuck", 0)])
    assert not Simulator(model, threads=1).prove(faults, 0, 1, observe=Output(), time_limit=work)
    assert bool(questions_asked) == asked


def test_a_fault_that_only_helps_the_winner_cannot_change_the_label():
    model = dense_network(([[1]], [0]), ([[1], [-1]], [0.1, 0]), classifier=True)
    assert reason(model, ("act1", [0], "stuck", 6), Label()) == f"{prover.NO_INPUT} (MILP)"
    assert reason(model, ("act1", [0], "stuck", 6), Output()) is None


def test_a_change_that_all_scores_share_may_still_round_them_apart():
    model = dense_network(([[1], [1]], [0, 0]), ([[0.5, 0.3], [0.5, -0.3]], [-0.1, 0.2]), classifier=True)
    assert reason(model, ("act1", [0], "stuck", 6), Label()) is not None
    assert reason(model, ("act1", [0], "stuck", 1e7), Label()) is None


def test_a_tiny_change_is_not_proved_where_one_rounding_step_exceeds_the_guard():
    model = dense_network(([[1]], [0]), ([[1]], [1e6]))
    fault = ("b1", [0], "stuck", 0.002)
    assert detects(model, fault, np.linspace(0, 1, 500)[:, None])
    assert reason(model, fault) is None


def test_batch_norm_parameters_that_matter_only_together():
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (1,), "float32")])
    pruned = b.dense(x, b.param("w", np.zeros((1, 1), np.float32)))
    values = {"scale": 0, "bias": 0, "mean": 0, "var": 1}
    params = (b.param(name, np.float32([value])) for name, value in values.items())
    model = as_model(b, b.batchnorm(pruned, *params, eps=1e-5))
    both = [("scale", [0], "stuck", 1), ("mean", [0], "stuck", 1)]
    assert all(reason(model, one) for one in both)
    assert detects(model, both, [[0]]) and reason(model, both) is None


def test_a_mask_is_off_at_one_point_inside_its_range():
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (1,), "float32")])
    one = b.constant(b.param(None, np.ones(1, np.float32)))
    model = as_model(b, b.name(b.binary(one, x, "mask"), "y"))
    fault = ("y", [0], "stuck", 1)
    assert detects(model, fault, [[0]]) and reason(model, fault, low=-1) is None


def test_integer_faults_are_judged_on_the_stored_integers():
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (1,), "int8")])
    sums = b.dense(x, b.param("w", np.int8([[1], [1]])))
    bias = b.param("b", np.int32([0, -1000]))
    y = b.requantize(sums, bias, np.array(0.25), rounding="double", zero=0, low=0, high=127, dtype="int8")
    model = as_model(b, b.name(y, "y"))
    exact = Output(guard=0)
    assert reason(model, ("y", [1], "stuck", 0), exact, -128, 127).startswith(prover.CONSTANT)
    assert reason(model, ("y", [0], "bit0", 6), exact, -128, 127).startswith(prover.NO_VALUE)
    for fault in [("b", [0], "flip", 0), ("b", [1], "flip", 31), ("y", [0], "bit0", 5)]:
        assert detects(model, fault, np.arange(-128, 128)[:, None], exact)
        assert reason(model, fault, exact, -128, 127) is None


def test_the_solver_prints_nothing(capfd):
    assert "MILP" in reason(PLAIN, ("b2", [0], "stuck", -0.6), Output(guard=0.11))
    assert capfd.readouterr() == ("", "")


def test_no_time_gives_no_proofs_and_a_bad_range_is_refused():
    simulator = Simulator(PLAIN)
    faults = FaultList.of(PLAIN, [("act1", [1], "stuck", 0)])
    assert simulator.prove(faults, 0, 1, time_limit=0) == {}
    assert list(simulator.prove(faults, 0, 1, time_limit=np.inf)) == [0]
    with pytest.raises(InputError, match="0 or more seconds"):
        simulator.prove(faults, 0, 1, time_limit=-1)
    with pytest.raises(InputError, match="low first"):
        simulator.prove(faults, 1, 0)
