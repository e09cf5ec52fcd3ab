"""The values published in the papers' tables and text, in percent. None comes from a plot."""

from evenhand.reproduction.sweeps import LossSetting

LAMBDAS = (0.0, 0.1, 0.2, 0.5, 0.75, 1.0)
BIASES = (0.25, 0.5, 0.75)
BIAS, NEIGHBOURS = 0.5, 4
FULL = LossSetting(0.1)
PLAIN = LossSetting(1.0, rec=False, adv=False, local=False)

# Gurovich et al. Each entry is (Acc a, Acc y).
TABLE_1 = {
    PLAIN: (67, 57),
    LossSetting(1.0, rec=False, local=False): (55, 58),
    LossSetting(1.0, rec=False): (50, 50),
    LossSetting(1.0, rec=False, adv=False): (50, 50),
    LossSetting(0.0, adv=False, local=False): (67, 58),
    LossSetting(0.1, adv=False, local=False): (66, 59),
    LossSetting(0.0, adv=False): (66, 56),
    LossSetting(0.1, adv=False): (70, 58),
    LossSetting(0.0, local=False): (58, 60),
    LossSetting(0.1, local=False): (58, 60),
    LossSetting(0.0): (53, 60),
    FULL: (53, 61),
    LossSetting(0.2): (54, 61),
    LossSetting(0.5): (55, 61),
    LossSetting(0.75): (56, 60),
    LossSetting(1.0): (56, 60),
}
# By λ3, then K.
TABLE_2 = {
    0.0: {2: (53, 59), 4: (52, 58), 8: (53, 58), 16: (54, 59)},
    0.1: {2: (52, 60), 4: (52, 60), 8: (52, 60), 16: (57, 60)},
    1.0: {2: (56, 59), 4: (55, 59), 8: (55, 60), 16: (58, 60)},
}
# The only value of Fig. 4 stated in the text: the highest Acc a at a bias of 0.75.
FIGURE_4_PEAK = 61

# Wang and Wu, Tables I and II: original rows per cluster, by study, method and cluster count.
CLUSTER_PERCENTAGES: dict[str, dict[str, dict[int, tuple[float, ...]]]] = {
    "adult": {
        "baseline": {
            2: (50.00, 50.00),
            3: (49.99, 50.00, 50.10),
            4: (49.87, 50.00, 50.13, 52.59),
            5: (49.93, 50.00, 52.97, 50.29, 50.31),
        },
        "feature_specific": {
            2: (50.00, 50.00),
            3: (49.99, 50.00, 50.10),
            4: (49.88, 50.00, 50.13, 52.44),
            5: (49.94, 50.00, 52.97, 50.12, 50.31),
        },
    },
    "dutch": {
        "baseline": {2: (51.78, 48.36), 3: (45.74, 48.23, 57.58)},
        "feature_specific": {2: (51.34, 48.76), 3: (49.01, 53.75, 43.84)},
    },
}
TABLE_3 = {
    "adult": {"original": 84.50, "baseline": 80.10, "feature_specific": 83.26},
    "dutch": {"original": 83.40, "baseline": 82.14, "feature_specific": 79.66},
}
