"""AWS's settings and credentials, as botocore finds them."""

import os
from typing import Any


class Aws:
    def __init__(self, profile: str | None, anonymous: bool) -> None:
        self._profile, self._anonymous = profile, anonymous
        self._session: Any = None
        try:
            self._session = self._new_session()
        except ImportError:
            if not anonymous or profile is not None:
                raise ImportError(
                    'S3 credentials come from botocore: pip install "ringloader[s3]". '
                    "A public bucket needs only Storage(anonymous=True)."
                ) from None

    def _new_session(self) -> object:
        import botocore.session

        return botocore.session.Session(profile=self._profile)

    def _setting(self, name: str) -> str:
        return (self._session and self._session.get_config_variable(name)) or ""

    def region(self) -> str:
        given = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        return given or self._setting("region")

    def ca_bundle(self) -> str:
        return self._setting("ca_bundle")

    def addressing_style(self) -> str:
        config = self._session and self._session.get_scoped_config().get("s3")
        return str(config.get("addressing_style", "")) if isinstance(config, dict) else ""

    def endpoint(self) -> str:
        if self._session is None:
            return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or ""
        if self._setting("ignore_configured_endpoint_urls"):
            return ""
        from botocore.configprovider import ConfiguredEndpointProvider

        configs = self._session.full_config, self._session.get_scoped_config()
        return ConfiguredEndpointProvider(*configs, "s3").provide() or ""

    def credentials(self, look_again: bool) -> tuple[str, str, str]:
        """botocore renews those whose end it knows. For others, `look_again` reads all anew."""
        if self._anonymous:
            return "", "", ""
        if look_again:
            self._session = self._new_session()
        if (found := self._session.get_credentials()) is None:
            self._session = self._new_session()
            raise PermissionError(
                "botocore finds no AWS credentials. Set them up as for the AWS command line, "
                "or pass storage=Storage(anonymous=True) for a public bucket."
            )
        keys = found.get_frozen_credentials()
        return keys.access_key, keys.secret_key, keys.token or ""
