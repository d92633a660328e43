from views.scenes import damage_subagent, edited_and_delegated, tamper_with_subagent


def test_the_route_answers_within_its_limits_and_reads_no_file(api, make_engine, start, tmp_path):
    edited_and_delegated(api, make_engine).close()
    client = start(limits={"query_bytes_max": 1000}, tools=["Bash", "Agent"])

    def ask(sql, **more):
        return client.post("/v1/query", json={"sql": sql, **more})

    assert ask("SELECT input.command AS ran, 0.5 AS x FROM calls WHERE approved_by = ?", parameters=["ann"]).json() == {
        "columns": ["ran", "x"], "rows": [["echo dry run", 0.5]], "truncated": False, "problems": [],
    }  # fmt: skip
    for cut in (ask("FROM range(3)", limit=2), ask("SELECT repeat('x', 400) FROM range(3)")):
        assert (len(cut.json()["rows"]), cut.json()["truncated"]) == (2, True)
    (mine := tmp_path / "mine.txt").write_text("mine")
    refused = ask(f"FROM read_text('{mine}')")
    assert (refused.status_code, refused.json()["error"]["type"]) == (400, "bad_query")
    assert ask("FROM calls", session="nobody").status_code == 404

    tamper_with_subagent(client.engine.log)
    assert client.get("/v1/sessions/s/verdict").json()["bad_session"] == "s~2"
    damage_subagent(client.engine.log)
    assert ask("FROM calls").json()["error"]["type"] == "damaged_log"
    assert "s~2" in ask("SELECT count(*) FROM calls", partial=True).json()["problems"][0]
