"""The address rules, as pure functions: no connection is made."""

from ipaddress import ip_address

import pytest

from loopwright.tools import Browser
from loopwright.tools.browser.gate import Allowance, is_public

NOT_PUBLIC = """
    127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192 198.18.0.1 224.0.0.1
    240.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 2001:db8::1 2001::1
    ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1
"""
PUBLIC = "93.184.216.34 172.32.0.1 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::93.184.216.34"


def test_only_the_open_internet_is_public():
    assert [each for each in (NOT_PUBLIC + PUBLIC).split() if is_public(ip_address(each))] == PUBLIC.split()


@pytest.mark.parametrize(
    ("entry", "host", "address", "covered"),
    [
        ("Wiki.test", "wiki.test.", "10.0.0.1", True),
        ("wiki.test", "a.wiki.test", "10.0.0.1", False),
        ("wiki.test:80", "wiki.test", "10.0.0.1", True),
        ("wiki.test:81", "wiki.test", "10.0.0.1", False),
        ("bücher.test", "xn--bcher-kva.test", "10.0.0.1", True),
        ("10.1.0.0/16", "any.test", "10.1.2.3", True),
        ("10.1.0.0/16", "any.test", "10.2.0.1", False),
        ("10.1.0.0/16", "any.test", "::1", False),
        ("[::1]:80", "::1", "::1", True),
    ],
)
def test_what_an_allowance_covers(entry, host, address, covered):
    assert Allowance.parse(entry).covers(host, ip_address(address), 80) is covered


@pytest.mark.parametrize("entry", ["", "*", "http://localhost", "localhost/app", "a@b", "localhost:http"])
def test_an_entry_that_is_no_host_is_refused(entry):
    with pytest.raises(ValueError, match="is no host"):
        Browser(allow=[entry])
