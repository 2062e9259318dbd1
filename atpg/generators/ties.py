"""Closing ties: move a pattern until its rival classes trail the top one by just over the guard."""

import numpy as np

from atpg.generators.bench import Bench
from faultsim.arrays import Array

MOST_RIVALS = 9
_MOVES = 48


def least_lead(bench: Bench) -> float:
    """The lead to aim at: the guard, with room for another float32 runtime to agree that it is kept."""
    guard, step = bench.problem.threshold if bench.by_label else 0.0, bench.model.score_step
    return guard + max(guard / 100, 5e-5) if step is None else max(guard, step / 2) + step / 2


def close(bench: Bench, patterns: Array, tops: Array, rivals: Array, *, steps: int = 5) -> Array:
    """Patterns on the input grid, at which class `tops` barely leads its nearest `rivals` classes.

    Where so many cannot be tied, fewer are. The moves are as short as Gauss-Newton steps make them.
    """
    patterns, rivals = patterns.copy(), np.minimum(rivals, MOST_RIVALS)
    aim = least_lead(bench)
    moving = np.arange(len(patterns))
    for step in range(steps):
        linear = bench.linearize(patterns[moving])
        order = nearest(linear.scores, tops[moving])
        rows = np.stack(
            [linear.gradient(_lead_weights(linear.scores, tops[moving], r)) for r in order.T], axis=1
        )
        if not step:
            slopes, classes = rows.copy(), order.copy()
        slopes[moving], classes[moving] = rows, order
        errors = _errors(_leads(linear.scores, tops[moving], order), aim, rivals[moving])
        move = _shortest_move(bench, patterns[moving], rows * (errors != 0)[..., None], errors)
        before = np.linalg.norm(errors, axis=1)
        after = _advance(bench, patterns, moving, move, before, tops, rivals)
        unfinished = after > _close_enough(bench, rows, aim)
        stalled = moving[unfinished & (after > 0.85 * before)]
        rivals[stalled] = np.maximum(np.minimum(rivals[stalled], order.shape[1]) * 2 // 3, 1)
        moving = moving[unfinished]
        if not len(moving):
            break
    return _settle(bench, bench.space.snap(patterns), tops, rivals, classes, slopes)


def nearest(scores: Array, tops: Array) -> Array:
    """int [pattern, rival]: the other classes, best first, as many as may be tied."""
    others = np.where(np.arange(scores.shape[1]) == tops[:, None], np.inf, -scores)
    return np.argsort(others, axis=1, kind="stable")[:, : min(MOST_RIVALS, scores.shape[1] - 1)]


def _leads(scores: Array, tops: Array, classes: Array) -> Array:
    return np.take_along_axis(scores, tops[:, None], 1) - np.take_along_axis(scores, classes, 1)


def _lead_weights(scores: Array, tops: Array, rival: Array) -> Array:
    columns = np.arange(scores.shape[1])
    return (columns == tops[:, None]).astype(np.float32) - (columns == rival[:, None])


def _errors(leads: Array, aim: Array | float, rivals: Array) -> Array:
    """How far each lead should change. A class that is not to be tied need only stay behind."""
    errors = aim - leads
    return np.where(np.arange(leads.shape[1]) < rivals[:, None], errors, np.maximum(errors, 0))


def _close_enough(bench: Bench, slopes: Array, aim: float) -> Array:
    """[pattern]: the error that rounding to the grid brings anyway, or that no new slopes are needed for."""
    rounding = np.linalg.norm(slopes, axis=(1, 2)) * bench.space.step / 2
    return np.maximum(rounding, max(aim, 2 * (bench.model.score_step or 0.0)))


def _advance(
    bench: Bench, patterns: Array, moving: Array, move: Array, before: Array, tops: Array, rivals: Array
) -> Array:
    """Take the longest share of each move that helps, in place, and return the errors that are left."""
    after, trying = before.copy(), np.arange(len(moving))
    for share in (1.0, 0.4, 0.1):
        which = moving[trying]
        trial = bench.clip(patterns[which] + share * move[trying])
        scores = bench.linearize(trial).scores
        leads = _leads(scores, tops[which], nearest(scores, tops[which]))
        error = np.linalg.norm(_errors(leads, least_lead(bench), rivals[which]), axis=1)
        better = error < before[trying]
        patterns[which[better]], after[trying[better]] = trial[better], error[better]
        trying = trying[~better]
        if not len(trying):
            break
    return after


def _shortest_move(bench: Bench, patterns: Array, slopes: Array, errors: Array) -> Array:
    """The shortest move inside the input range that changes the leads by `errors`, to first order."""
    scale = np.maximum(np.linalg.norm(slopes, axis=(1, 2)), 1e-20)
    slopes, errors = slopes / scale[:, None, None], np.clip(errors / scale[:, None], -1e20, 1e20)
    damping = 1e-5 * np.eye(errors.shape[1])
    move, free = np.zeros_like(patterns), np.ones(patterns.shape, bool)
    for _ in range(4):
        usable = slopes * free[:, None]
        rest = errors[..., None] - slopes @ move[..., None]
        pulls = np.linalg.solve(usable @ usable.transpose(0, 2, 1) + damping, rest).astype(np.float32)
        wanted = patterns + move + (pulls.transpose(0, 2, 1) @ usable)[:, 0]
        move = bench.clip(wanted) - patterns
        free &= (wanted >= bench.space.low) & (wanted <= bench.space.high)
    return move


def _settle(
    bench: Bench, patterns: Array, tops: Array, rivals: Array, classes: Array, slopes: Array
) -> Array:
    """Choose the rounding, by the simulator's own scores: the tightest ties in which the guard holds."""
    least, step = least_lead(bench), bench.model.score_step
    best, best_slack = patterns.copy(), np.full(len(patterns), np.inf)
    tied, room = np.arange(classes.shape[1]) < rivals[:, None], np.zeros(len(patterns))
    # An integer network's scores jump at random under small moves, so there it takes more draws.
    for _ in range(8 if step is None else 32):
        scores = bench.scores(patterns)
        lead = _leads(scores, tops, nearest(scores, tops))[:, 0]
        leads = _leads(scores, tops, classes)
        holds = lead >= least - (step or 0.0) / 4
        slack = np.where(holds, (np.sqrt(np.abs(leads)) * tied).sum(axis=1), np.inf)
        better = (slack < best_slack) | np.isinf(best_slack)
        best[better], best_slack[better] = patterns[better], slack[better]
        short = np.minimum(least - lead, step or 4 * least + 2 * room)
        room = np.where(holds, room * 0.6, room + (0.5 if step else 1.0) * short + 0.02 * least)
        errors = _errors(leads, (least + room)[:, None], rivals)
        active = slopes * (tied | (errors > 0))[..., None]
        if bench.space.levels:
            patterns = _move_by_levels(bench, patterns, active, errors)
        else:
            patterns = bench.clip(patterns + _shortest_move(bench, patterns, active, errors))
    return best


def _move_by_levels(bench: Bench, patterns: Array, slopes: Array, errors: Array) -> Array:
    """Move, again and again, the one element whose next level takes the most off the squared error."""
    space, rows = bench.space, np.arange(len(patterns))
    patterns, errors, changes = patterns.copy(), errors.astype(np.float32), slopes * np.float32(space.step)
    sizes = (changes**2).sum(axis=1)
    for _ in range(_MOVES):
        pull = (errors[:, None] @ changes)[:, 0]
        allowed = np.where(
            pull > 0, patterns < space.high - space.step / 2, patterns > space.low + space.step / 2
        )
        gains = np.where(allowed, 2 * np.abs(pull) - sizes, 0)
        element = gains.argmax(axis=1)
        way = np.sign(pull[rows, element]) * (gains[rows, element] > 0)
        if not way.any():
            break
        patterns[rows, element] += way * space.step
        errors -= way[:, None] * changes[rows, :, element]
    return space.snap(patterns)
