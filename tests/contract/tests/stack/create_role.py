"""Creates a role for a state machine that calls nothing, and prints its ARN."""

import json
import uuid

import boto3


def main() -> None:
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": "states.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    created = boto3.client("iam").create_role(
        RoleName=f"contract-{uuid.uuid4()}",
        AssumeRolePolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )
    print(created["Role"]["Arn"])


if __name__ == "__main__":
    main()
