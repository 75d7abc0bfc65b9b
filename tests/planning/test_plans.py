import random

from gatekeeper.planning import links, validate
from gatekeeper.planning.solver import Method, solve
from tests.planning.reference import build_task, generate_task, is_valid_plan


def build_shop_task():
    actions = [("customer", "", "customer"), ("order", "", "order"), ("label", "customer order", "label")]
    return build_task(actions, "label order")


def test_validate_passes_a_working_plan():
    task = build_shop_task()
    assert validate(task, task.actions) is None


def test_validate_names_the_step_and_the_condition():
    task = build_shop_task()
    customer, _, label = task.actions
    failure = validate(task, [customer, label])
    assert (failure.step, failure.action, task.get_atom_names(failure.unmet)) == (1, label, ["order"])
    assert str(failure) == "step 2, label, needs order"


def test_validate_names_an_unmet_choice_in_the_goal():
    task = build_task([], "paid", choices={"paid": ["card", "cash"]})
    assert str(validate(task, [])) == "the goal still needs paid"


def test_links_list_predecessors_and_achieved_atoms():
    task = build_shop_task()
    assert [(link.after, task.get_atom_names(link.serves)) for link in links(task, task.actions)] == [
        ((), ["customer"]),
        ((), ["order"]),
        ((0, 1), ["label"]),
    ]


def test_links_order_conflicting_steps():
    actions = [("read", "open", "read"), ("close", "", "logged", "open"), ("open", "", "open")]
    task = build_task(actions, "read logged open", "open")
    assert [link.after for link in links(task, task.actions)] == [(), (0,), (1,)]


def test_every_topological_order_of_links_is_valid():
    rng = random.Random(0)
    reordered = 0
    for seed in range(1000):
        task = generate_task(seed)
        result = solve(task, Method("dfs"))
        if result.status != "solved":
            continue
        after = [set(link.after) for link in links(task, result.plan)]
        for _ in range(4):
            order = []
            while ready := [n for n, earlier in enumerate(after) if n not in order and earlier <= set(order)]:
                order.append(rng.choice(ready))
            reordered += order != sorted(order)
            assert is_valid_plan(task, [result.plan[n] for n in order]), seed
    assert reordered > 200
