"""The boot hook, which arms the watchdog before anything else has reached the machine."""

import ast
import base64
import functools
import gzip
import re

import msgspec

from longbrush.core.clouds.rental import EarlyStop, Rental
from longbrush_agent.contract.build import PACKAGE
from longbrush_agent.contract.providers import routes_for

WORK = "/workspace/longbrush"
TERMS, PROOF = "LONGBRUSH_TERMS", "LONGBRUSH_PROOF"
MAX_HOOK_CHARS = 4048  # Vast.ai's limit


class _SourceStripper(ast.NodeTransformer):
    """A transformer that strips docstrings and type annotations."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        return None if node.module in ("typing", "collections.abc") else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)


def stripped_watchdog() -> ast.AST:
    tree: ast.AST = _SourceStripper().visit(ast.parse((PACKAGE / "watchdog.py").read_text("utf-8")))
    return tree


@functools.cache
def boot_hook() -> str:
    """Return a shell line that starts the watchdog. It has no quotes, since providers pass it
    through their own shells. It is safe to rerun: a second watchdog sees the first, and exits.

    It takes the place of the image's own start script on Vast.ai, so it does two of that script's
    repairs. It saves the container's environment, which an SSH session lacks. And for ten minutes
    it corrects the owner and modes of `~/.ssh`, where some hosts leave keys that sshd refuses.
    """
    source = ast.unparse(stripped_watchdog()).replace("    ", "\t").replace("\n\n", "\n")
    source = re.sub(r" ([-+|<>]?=|[-+*/<]) |([,:]) ", r"\1\2", source)  # no string has these
    packed = base64.b64encode(gzip.compress(source.encode(), mtime=0)).decode()
    return (
        "(for i in `seq 300`;do chown -R 0:0 ~/.ssh;chmod -R go= ~/.ssh;sleep 2;done&"
        "umask 77;mkdir -p ~/.longbrush;cd ~/.longbrush;[ -f environment ]||env>environment;"
        f"echo {packed}|base64 -d|gunzip>w.$$;mv w.$$ watchdog.py;"
        "PATH=$PATH:/venv/main/bin:/opt/conda/bin;"
        "until setsid python3 -I watchdog.py;do sleep 5;done)</dev/null >/dev/null 2>&1 &"
    )


def limits_text(rental: Rental) -> str:
    return msgspec.json.encode(_limits(rental)).decode()


def terms_text(rental: Rental, api: str) -> str:
    """Encode the watchdog's configuration in base32, so that it is only letters and digits."""
    rates, offer = rental.rates, rental.offer
    terms = {
        "label": rental.label,
        "provider": offer.provider,
        "api": api,
        "routes": routes_for(offer.provider, api),
        "work": WORK,
        "at": rental.created_at,
        "rate": rates.running,
        "stopped": rates.stopped_storage,
        "fees": [offer.down_per_gb, offer.up_per_gb],
        "volume": rental.terms.volume,
        "limits": _limits(rental),
    }
    text = msgspec.json.encode(terms)
    return base64.b32encode(text.ljust(-(-len(text) // 5) * 5)).decode()  # so that no = is added


def _limits(rental: Rental) -> dict[str, float]:
    limits = rental.limits
    destroy = limits.destroy or not rental.was_ready  # it has nothing worth paying storage for
    values = {"idle_s": rental.idle_s, "cap": limits.cap, "destroy": destroy}
    if rental.early_stop:  # a desktop that has lost its record needs the usual idle time
        values["usual_idle_s"] = limits.idle_minutes * 60
    if rental.early_stop == EarlyStop.TEST:
        values["destroy"] = False
    return values
