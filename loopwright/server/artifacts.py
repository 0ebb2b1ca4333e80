"""The API's routes for artifacts."""

import dataclasses
from urllib.parse import quote

from fastapi import APIRouter, Response

from loopwright.server.shapes import Edit, Shape
from loopwright.tools.artifact_store import Artifact, ArtifactInfo, ArtifactStore


class Restore(Shape):
    """`version` is the one to bring back. If `base_version` is no longer the latest, nothing is saved."""

    version: int
    base_version: int


@dataclasses.dataclass(frozen=True)
class Version(ArtifactInfo):
    """`download_name` is the name of its file."""

    download_name: str


def artifact_routes(artifacts: ArtifactStore) -> APIRouter:
    """The routes under `/api/artifacts`."""
    router = APIRouter()

    @router.get("")
    def list_artifacts(run_id: str | None = None) -> list[ArtifactInfo]:
        """The latest version of each artifact, newest first."""
        return artifacts.list(run_id=run_id)

    @router.get("/{id}")
    def read_artifact(id: int, version: int | None = None) -> Artifact:
        """One version, by default the latest."""
        return artifacts.get(id, version)

    @router.get("/{id}/history")
    def list_versions(id: int) -> list[Version]:
        """Every version, oldest first."""
        return [Version(**dataclasses.asdict(info), download_name=info.file_name) for info in artifacts.history(id)]

    @router.get("/{id}/download", response_class=Response)
    def download_artifact(id: int, version: int | None = None) -> Response:
        """The exact content, as a file that no browser shows as a page."""
        artifact = artifacts.get(id, version)
        headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(artifact.file_name)}"}
        return Response(artifact.content, headers=headers, media_type="application/octet-stream")

    @router.patch("/{id}")
    def edit_artifact(id: int, body: Edit) -> Artifact:
        """Save a new version."""
        return artifacts.update(id, body.content, title=body.title, base_version=body.base_version)

    @router.post("/{id}/restore")
    def restore_artifact(id: int, body: Restore) -> Artifact:
        """Save an earlier version's title and content as a new version."""
        return artifacts.restore(id, body.version, base_version=body.base_version)

    @router.delete("/{id}", status_code=204)
    def delete_artifact(id: int) -> None:
        """Delete an artifact with all its versions."""
        artifacts.delete(id)

    return router
