"""Seeded random schemas and values, small enough that the two often meet."""

KEYS = ["a", "b", "c"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 0.5, 2.5, 12, "", "a", "ab", "b1", "é", 'q"\n']


def random_value(chance, depth=2):
    kind = chance.randrange(4 if depth else 2)
    if kind == 2:
        return [random_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    if kind == 3:
        return {
            key: random_value(chance, depth - 1) for key in chance.sample([*KEYS, "x1"], chance.randrange(4))
        }
    return chance.choice(SCALARS)


def random_schema(chance, depth=2):
    def inner():
        return random_schema(chance, depth - 1)

    def several():
        return [inner() for _ in range(chance.randint(1, 3))]

    def count():
        return chance.randrange(3)

    def bound():
        return chance.choice([-1, 0, 0.5, 1, 2.5, 3, 10])

    plain = {
        "type": lambda: chance.sample(
            ["null", "boolean", "integer", "number", "string", "array", "object"], chance.randint(1, 3)
        ),
        "enum": lambda: [random_value(chance, 1) for _ in range(4)],
        "pattern": lambda: chance.choice(["^a", "b$", "^[a-z]*$", "[0-9]", "^(?!ab)", "^(a|b1)$", "a(?=b)"]),
        "multipleOf": lambda: chance.choice([0.5, 2, 3]),
        "uniqueItems": lambda: True,
        "required": lambda: chance.sample(KEYS, count()),
        "dependentRequired": lambda: {chance.choice(KEYS): chance.sample(KEYS, count())},
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound),
        **{
            f"{end}{what}": count
            for end in ("min", "max")
            for what in ("Length", "Items", "Properties", "Contains")
        },
    }
    nested = {
        "properties": lambda: {key: inner() for key in chance.sample(KEYS, 2)},
        "patternProperties": lambda: {chance.choice(["^x", "[ab]"]): inner()},
        "dependentSchemas": lambda: {chance.choice(KEYS): inner()},
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
        **dict.fromkeys(["not", "if", "then", "else", "items", "contains", "propertyNames"], inner),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "unevaluatedItems"], inner),
    }
    if depth < 2 and chance.random() < 0.1:
        return chance.random() < 0.5
    chosen = chance.sample(list(plain.items()), chance.randrange(3))
    chosen += chance.sample(list(nested.items()), chance.randrange(4) if depth else 0)
    return {keyword: make() for keyword, make in chosen} | (
        {"type": plain["type"]()} if chance.random() < 0.3 else {}
    )
