def double_value(value):
    return 2 * value
