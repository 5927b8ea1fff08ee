"""What EC2's machine types cost: from AWS, or else from a table.

Each function takes the offers of one type, and returns those that it has a price for.
"""

import datetime
import json
from dataclasses import replace
from typing import Any

from stoker.model.pools import Offer

# On demand in us-east-1, in dollars an hour, as listed by Karpenter's AWS provider (Apache-2.0).
TABLE_REGION = "us-east-1"
TABLE_SOURCE = f"a table for {TABLE_REGION} of 2026-07-20"
_BY_FAMILY = {
    "g4ad": {
        "xlarge": 0.37853, "2xlarge": 0.54117, "4xlarge": 0.867, "8xlarge": 1.734,
        "16xlarge": 3.468,
    },
    "g4dn": {
        "xlarge": 0.526, "2xlarge": 0.752, "4xlarge": 1.204, "8xlarge": 2.176, "12xlarge": 3.912,
        "16xlarge": 4.352, "metal": 7.824,
    },
    "g5": {
        "xlarge": 1.006, "2xlarge": 1.212, "4xlarge": 1.624, "8xlarge": 2.448, "12xlarge": 5.672,
        "16xlarge": 4.096, "24xlarge": 8.144, "48xlarge": 16.288,
    },
    "g5g": {
        "xlarge": 0.42, "2xlarge": 0.556, "4xlarge": 0.828, "8xlarge": 1.372, "16xlarge": 2.744,
        "metal": 2.744,
    },
    "g6": {
        "xlarge": 0.8048, "2xlarge": 0.9776, "4xlarge": 1.3232, "8xlarge": 2.0144,
        "12xlarge": 4.6016, "16xlarge": 3.3968, "24xlarge": 6.6752, "48xlarge": 13.3504,
    },
    "g6e": {
        "xlarge": 1.861, "2xlarge": 2.24208, "4xlarge": 3.00424, "8xlarge": 4.52856,
        "12xlarge": 10.49264, "16xlarge": 7.57719, "24xlarge": 15.06559, "48xlarge": 30.13118,
    },
    "g6f": {"large": 0.202, "xlarge": 0.2375, "2xlarge": 0.475, "4xlarge": 0.95},
    "g7": {
        "2xlarge": 2.52, "4xlarge": 3.04208, "8xlarge": 4.08624, "12xlarge": 7.12832,
        "24xlarge": 14.25664, "48xlarge": 28.51328,
    },
    "g7e": {
        "2xlarge": 3.36312, "4xlarge": 3.99816, "8xlarge": 5.26824, "12xlarge": 8.28608,
        "24xlarge": 16.57216, "48xlarge": 33.14432,
    },
    "gr6": {"4xlarge": 1.5392, "8xlarge": 2.4464},
    "gr6f": {"4xlarge": 1.066},
    "p3": {"2xlarge": 3.06, "8xlarge": 12.24, "16xlarge": 24.48},
    "p3dn": {"24xlarge": 31.212},
    "p4d": {"24xlarge": 21.957642},
    "p4de": {"24xlarge": 27.44705},
    "p5": {"4xlarge": 6.88, "48xlarge": 55.04},
    "p5en": {"48xlarge": 63.296},
    "p6-b200": {"48xlarge": 113.9328},
    "p6-b300": {"48xlarge": 142.416},
}  # fmt: skip
TABLE = {
    f"{family}.{size}": price
    for family, sizes in _BY_FAMILY.items()
    for size, price in sizes.items()
}


def from_table(region: str, offers: list[Offer]) -> list[Offer]:
    elsewhere = (
        f"The price is that of {TABLE_REGION}, and {region} may cost more. Allow "
        "pricing:GetProducts, or set ec2.instance_type and hourly_price."
    )
    warning = None if region == TABLE_REGION else elsewhere
    return [
        replace(offer, hourly_price=price, price_source=TABLE_SOURCE, price_warning=warning)
        for offer in offers
        if (price := TABLE.get(offer.machine_type))
    ]


def spot(ec2: Any, offers: list[Offer]) -> list[Offer]:
    history = ec2.describe_spot_price_history(
        InstanceTypes=[offers[0].machine_type],
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.datetime.now(datetime.UTC),
    )["SpotPriceHistory"]
    prices = {one["AvailabilityZone"]: float(one["SpotPrice"]) for one in history}
    return [
        replace(offer, hourly_price=price, price_source="AWS, spot")
        for offer in offers
        if (price := prices.get(offer.zone))
    ]


def on_demand(pricing: Any, region: str, offers: list[Offer]) -> list[Offer]:
    terms = {
        "instanceType": offers[0].machine_type,
        "regionCode": region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
    }
    filters = [
        {"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()
    ]
    products = map(
        json.loads, pricing.get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
    )
    prices = (
        float(dimension["pricePerUnit"].get("USD", 0))
        for product in products
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    )
    price = max(prices, default=0)
    return [replace(offer, hourly_price=price, price_source="AWS") for offer in offers if price]
