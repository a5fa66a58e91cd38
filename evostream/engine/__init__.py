"""The learner, on arrays alone. `docs/method.md` describes it; `engine.Engine` is the way in."""
