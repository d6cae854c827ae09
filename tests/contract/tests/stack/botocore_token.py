"""Prints the URL inside an EKS token, as botocore presigns it. Nothing is sent."""

import json
import sys
from typing import Any

from botocore.config import Config
from botocore.session import Session


def main() -> None:
    given = json.load(sys.stdin)

    def name_cluster(request: Any, **_: object) -> None:  # noqa: ANN401
        request.headers["x-k8s-aws-id"] = given["cluster"]

    sts = Session().create_client(
        "sts",
        region_name=given["region"],
        aws_access_key_id=given["key"],
        aws_secret_access_key=given["secret"],
        aws_session_token=given["session"],
        config=Config(ignore_configured_endpoint_urls=True),
    )
    sts.meta.events.register("before-sign.sts.GetCallerIdentity", name_cluster)
    print(sts.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET"))


if __name__ == "__main__":
    main()
