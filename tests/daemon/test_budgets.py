from daemon.serving import ADMIN

from turnlog.daemon import Principal

ACME = {"tenant": "acme"}


def test_an_admin_sets_and_raises_budgets_and_a_tenant_sees_only_its_own(api, start):
    api.script = "Done."
    daemon = start(tokens=ADMIN | {Principal("ann", ["auditor"], ACME): "token-of-ann"})
    for label in ("tenant", "region"):
        daemon.ok("PUT", "/v1/budgets", label=label, usd=0 if label == "tenant" else 9)
    for tenant in ("acme", "globex"):
        daemon.say(tenant, labels={"tenant": tenant, "region": "north"})
        assert daemon.until(tenant, "parked")["parked_for"] == "budget"
    assert daemon.ok("PUT", "/v1/budgets", label="tenant", value="acme", usd=5) == {
        "restarted": ["acme"],
        "sessions": 1,
    }
    cost = daemon.until("acme")["cost_usd"]

    def balances(query="", **request):
        found = daemon.get(f"/v1/budgets{query}", **request).json()["balances"]
        return {one["value"]: (one["usd"], one["spent_usd"]) for one in found}

    ann = {"authorization": "Bearer token-of-ann"}
    assert balances() == {"acme": (5, cost), "globex": (0, 0), "north": (9, cost)}
    assert balances(headers=ann) == balances("?label=region=north", headers=ann) == {"acme": (5, cost)}
    assert daemon.get("/v1/budgets?label=tenant=globex", headers=ann).status_code == 403
    assert daemon.ok("PUT", "/v1/budgets", label="tenant", usd=None) == {"restarted": ["globex"], "sessions": 2}
    daemon.until("globex")
    for bad, status in (({"usd": None}, 422), ({"usd": -1}, 400), ({"usd": 1, "value": " padded"}, 422), ({}, 400)):
        assert daemon.put("/v1/budgets", json={"label": "tenant"} | bad).status_code == status
