"""Masking of an event that holds many secrets."""

from gatekeeper import Gate


def test_result_with_many_tokens_masks_each_token_and_its_echo(tmp_path):
    tokens = [f"t{index * 7919:011x}" for index in range(400)]
    with Gate.from_text("tools: {search: {}}", trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session()
        session.record(session.check("search", {}), [{"token": token, "link": f"/use/{token}"} for token in tokens])
    text = (tmp_path / "trace.jsonl").read_text()
    assert text.count("/use/[secret:") == len(tokens)
    assert not [token for token in tokens if token in text]
