def test_repeated_history_appends_only_new_messages(open_gate):
    session = open_gate("tools: {t: }").session()
    session.user_said("hello")
    for history in (["hello", "yes"], ["hello", "yes", "yes"], ["yes", "bye"]):
        session.user_history(history)
    assert session.state.memory.messages == ("hello", "yes", "yes", "bye")


def test_running_call_is_recorded_through_another_session_object(open_gate):
    gate = open_gate("tools: {t: }")
    gate.session("s").check("t", {"n": 1}, call_id="c1")
    (running,) = gate.session("s").running()
    assert (running.tool, running.args, running.call_id) == ("t", {"n": 1}, "c1")
    gate.session("s").record(running.call, "ok")
    assert gate.session("s").running() == []
