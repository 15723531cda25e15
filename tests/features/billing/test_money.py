from decimal import Decimal

from joulebook.features.billing.money import rounded


def test_each_currency_is_rounded_to_its_smallest_unit():
    """CLDR gives HUF and IQD no decimals, unlike ISO 4217. ZZZ is no currency, and gold has no smallest unit."""
    expected = dict.fromkeys(["EUR", "HUF", "ZZZ", "XAU", "CLF", "UYI"], "1.23") | {"JPY": "1", "IQD": "1.235"}
    assert {code: str(rounded(Decimal("1.2345"), code)) for code in expected} == expected
