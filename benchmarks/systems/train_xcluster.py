from training import SEED, SYSTEM, TASK, Meter

import xcluster.rl

meter = Meter()
xcluster.rl.train(
    TASK.env,
    algo=TASK.algo,
    steps=TASK.steps,
    seed=SEED,
    config=TASK.settings | ({"precision": "bfloat16"} if SYSTEM == "bfloat16" else {}),
    on_iteration=lambda row: meter(row["steps"], row["mean_return"]),
)
