from playwright.sync_api import expect


def test_an_address_with_the_token_keeps_its_place(serve, open_page, world):
    client = serve(world.workflows())
    page = open_page(client, f"run={(run_id := client.begin(workflow='ask'))}")
    expect(page.locator(".title")).to_contain_text(run_id)
    assert page.url == f"{client.home}/#run={run_id}"
