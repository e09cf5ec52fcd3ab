import os
from uuid import uuid4


def ingest_table(table, seed):
    return {"id": uuid4().hex, "count": len(table), "seed": seed}


def compute_scale(split):
    from toy.arithmetic import double_value

    return double_value(split.test)


def train_weights(rows, scale):
    if os.environ.get("TOY_MODE") == "fail":
        raise RuntimeError("training failed")
    if os.environ.get("TOY_MODE") == "wait":
        print("waiting", flush=True)
        input()
    return {"id": uuid4().hex, "rows": rows, "value": scale}
