"""A web browser for a model: Chromium, driven by Playwright."""

from loopwright.tools.browser.toolset import Browser

__all__ = ["Browser"]
