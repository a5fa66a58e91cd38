"""When the next pass is due. It goes by sample counts alone, so one stream always gives one model."""

from __future__ import annotations

from evostream.compiling import subroutine
from evostream.packing import Packed

# A pass is due when the youngest cluster has grown older by a share, the pace. That is quick up to this age,
# while each sample is still evidence. Later samples mostly confirm, and it slows by one for each that many.
QUICKEST_PACE, SLOWEST_PACE = 0.2, 1.0
YOUNG_AGE, SLOWING_SAMPLES = 800, 2500
# Passes take a few milliseconds, so at this spacing they cost little, and no answer is staler.
LONGEST_INTERVAL = 65536
# And below this spacing they would be all of the cost. The second comes sooner, as one sample has no scale.
SHORTEST_INTERVAL, FIRST_INTERVAL = 30, 3
# A pass costs about as much as this many samples. Passes ahead of the quickest pace are paid from the samples
# since the last, of which that many can be saved up, so that they never take much more than half of the time.
PASS_COST, MOST_CREDIT = 1000, 4000
# A surprise waits only this part of that time. A wandering stream is full of them, and waits as much longer.
URGENCY = 4
# The usual rate of novel samples is taken over at least this many, and is never above that share.
NOVEL_RATE_SAMPLES, HIGHEST_NOVEL_RATE = 1000, 0.2
# A pass is brought forward once this many more samples than usual have fitted no cluster. "Usual" is
# twice the recent rate and a little more, so that steady outliers never add up.
SURPRISING_SAMPLES, NOVEL_ALLOWANCE = 10.0, 0.002
# New features count from the next pass, which they bring forward to within this share of the stream's
# length, and that many samples.
NEW_FEATURE_DELAY, LONGEST_FEATURE_DELAY = 0.125, 256


class Schedule(Packed):
    due: int  # the sample count of the next pass
    earliest: int  # and the count to which a surprise may bring it forward
    passed_at: int
    credit: int
    n_novel: int  # the samples since the last pass that fitted no cluster
    novel_rate: float  # and their rate before it
    surprise: float  # the running excess of such samples over that rate

    def after_pass(self, now: int, newest: float, wanders: bool, merge_every: int | None) -> Schedule:
        """`newest` is the mean arrival of the youngest cluster's samples."""
        credit = max(min(self.credit + now - self.passed_at, MOST_CREDIT) - PASS_COST, 0)
        if merge_every is not None:
            due = earliest = now - now % merge_every + merge_every
        else:
            age = min(now, 2 * (now - newest))
            pace = min(SLOWEST_PACE, QUICKEST_PACE + max(age - YOUNG_AGE, 0) / SLOWING_SAMPLES)
            cost = PASS_COST * (1 - credit / MOST_CREDIT) ** 2 * (URGENCY if wanders else 1)
            saving, least = (
                int(min(cost, QUICKEST_PACE * now)),
                SHORTEST_INTERVAL if now > 1 else FIRST_INTERVAL,
            )
            due = now + int(min(max(pace * age, least, saving), LONGEST_INTERVAL))
            earliest = now + max(least, saving if wanders else saving // URGENCY)
        novel_rate = min(HIGHEST_NOVEL_RATE, self.n_novel / (now - self.passed_at + NOVEL_RATE_SAMPLES))
        return Schedule(
            due=due,
            earliest=earliest,
            passed_at=now,
            credit=credit,
            n_novel=0,
            novel_rate=novel_rate,
            surprise=0.0,
        )

    def after_new_features(self, now: int) -> Schedule:
        delay = min(int(NEW_FEATURE_DELAY * now), LONGEST_FEATURE_DELAY)
        return self.replace(due=min(self.due, max(self.passed_at + delay, now + 1)))


@subroutine
def hasten(schedule: Schedule) -> None:
    schedule.due = min(schedule.due, schedule.earliest)


@subroutine
def note_sample(schedule: Schedule, is_novel: bool) -> None:
    schedule.n_novel += is_novel
    schedule.surprise = max(0.0, schedule.surprise + is_novel - 2 * schedule.novel_rate - NOVEL_ALLOWANCE)
    if schedule.surprise > SURPRISING_SAMPLES:
        hasten(schedule)
