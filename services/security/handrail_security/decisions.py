"""Decides on a call, given a policy and a conversation's settings. This module does no I/O.

The checks come in this order. A denied call stays denied. A call that the user approved for the
whole conversation is allowed. A call that a rule asks about, or that could not be analyzed, needs
approval. For any other call the risk decides, leaving out the parts that a rule allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from handrail_schemas import tools
from handrail_schemas.errors import InvalidInputError
from handrail_schemas.events.payloads import (
    PORTAL,
    ConversationCreatedPayload,
    Decision,
    McpOrUserToolSpec,
    ModelReplyToolCallRecord,
    Moment,
    SandboxPortalDestination,
)
from handrail_schemas.fold.system_actions import origin_of
from handrail_schemas.formats.json_values import canonical
from handrail_schemas.limits import HOOK_PATHS
from handrail_schemas.policy.patterns import covers, names_host
from handrail_schemas.policy.policy_file import DECISIONS, PolicyRule, SecurityPolicy
from handrail_schemas.policy.verdicts import HOST_NOT_ALLOWED
from handrail_security import rule_matcher
from handrail_security.analyzer import RiskAnalysis, analyze, text_of
from handrail_security.risk import ORDER, RiskFinding, worst
from handrail_security.risk_list import headline, list_risks

FAILED = "analyzer-failed"

Decided = tuple[Decision, RiskFinding]


@dataclass(frozen=True)
class PolicyEvaluationContext:
    """Everything that a decision depends on, besides the call."""

    settings: ConversationCreatedPayload
    policy: SecurityPolicy = field(default_factory=SecurityPolicy)
    standing_approvals: Sequence[ModelReplyToolCallRecord] = ()
    """The calls that the user has approved for the whole conversation."""
    routine: Moment | None = None
    """If the call is a system action, its moment."""
    registered: Sequence[McpOrUserToolSpec] = ()
    portals_can_wait: bool = True
    """False under version 1 of the rules, which drops a portal that needs approval."""


def decide(
    call: ModelReplyToolCallRecord,
    context: PolicyEvaluationContext,
    opinions: Sequence[RiskFinding] = (),
) -> Decided:
    """Decide on a tool call. `opinions` can raise the risk, but never lower it."""
    try:
        tool = tools.parse(call, context.registered)
    except InvalidInputError as error:
        return "deny", RiskFinding("UNKNOWN", "invalid-call", str(error))
    settings, policy = context.policy.restrict(context.settings), context.policy
    permitted = tools.permitted(settings)
    permitted += [spec.name for spec in tools.offered(settings, context.registered)]
    permitted += (
        [tools.AdvanceExternalAgentAction.name, tools.ExternalAgentGenericActionRequest.name]
        if settings.agent
        else []
    )
    if tool.name not in permitted and not context.routine:
        reason = f"you do not have {tool.name}. Your tools are {', '.join(permitted)}."
        return "deny", RiskFinding("UNKNOWN", "not-permitted", reason)
    if isinstance(tool, tools.AdvanceExternalAgentAction):
        if settings.sandbox == "local":
            return "deny", RiskFinding("UNKNOWN", "no-sandbox", "an outside agent needs a sandbox.")
        return "allow", RiskFinding("LOW", "guest", "the user chose the agent")
    if isinstance(tool, tools.CloneRepositorySystemAction):
        return _decide_clone(tool, context)
    if (
        isinstance(tool, tools.RunHooksSystemAction)
        and settings.sandbox == "local"
        and not tool.own
    ):
        reason = "what a repository asks to run never runs without a sandbox."
        return "deny", RiskFinding("UNKNOWN", "no-sandbox", reason)
    try:
        analysis = analyze(tool, settings.workspace)
    except Exception as error:  # a guard fails closed
        failure = analyzer_failure("the analyzer", type(error).__name__)
        analysis = RiskAnalysis(failure, (failure,), ((None,),), ())
    if isinstance(tool, tools.ListMcpToolsSystemAction):
        return "allow", analysis.finding
    if isinstance(tool, tools.FinishTool):
        return _decide_finish(analysis.finding, context)
    opinions = [*opinions, *_own_label(call)]
    restrictions = rule_matcher.restricting_rules(policy.rules, tool, analysis, settings.workspace)
    decision, finding = _weigh(call, tool, context, analysis, opinions, restrictions)
    risks = [(_objection_finding(each, finding), each.positions) for each in restrictions]
    # MEDIUM findings would bury worse ones, so they are listed only if they cause the question.
    asks_about_medium = decision == "ask" and analysis.finding.risk == "MEDIUM"
    risks += [each for each in analysis.risks if asks_about_medium or each[0].risk != "MEDIUM"]
    risks += [(each, ()) for each in opinions if each.risk in ("HIGH", "UNKNOWN")]
    return decision, replace(finding, risks=list_risks(risks, text_of(tool)))


def _weigh(
    call: ModelReplyToolCallRecord,
    tool: tools.Tool,
    context: PolicyEvaluationContext,
    analysis: RiskAnalysis,
    opinions: Sequence[RiskFinding],
    restrictions: Sequence[rule_matcher.DenyOrAskPolicyRuleMatch],
) -> Decided:
    """Decide on a call to a tool that the conversation has, from all the findings about it."""
    settings, policy = context.policy.restrict(context.settings), context.policy
    finding = headline(worst([analysis.finding, *opinions]), [*analysis.findings, *opinions])
    strictest = max(restrictions, key=lambda each: DECISIONS.index(each.decision), default=None)
    if strictest and strictest.decision == "deny":
        return "deny", _objection_finding(strictest, finding)
    if tools.starts_repository_server(tool) and settings.sandbox == "local":
        reason = "a repository's server needs a sandbox. If you trust it, name it in ~/.mcp.json."
        return "deny", replace(finding, rule="no-sandbox", reason=reason)
    if settings.mode == "plan" and _edits_the_workspace(tool, analysis, settings):
        return "deny", replace(finding, rule="plan-mode", reason="plan mode changes no files.")
    if (
        settings.mode == "plan"
        and isinstance(tool, tools.UserFunctionOrMcpTool)
        and tool.spec.risk != "LOW"
    ):
        reason = "plan mode has only those of the added tools that are said only to read."
        return "deny", replace(finding, rule="plan-mode", reason=reason)
    if any(_same(call, allowed) for allowed in context.standing_approvals):
        return "allow", replace(finding, rule="allowed-before", reason="the user allowed this")
    if strictest:
        return _ask(_objection_finding(strictest, finding), settings)
    if context.routine == "check" and policy.confirm == "never":
        return "allow", replace(finding, rule="check", reason="the user set it as the check")
    if isinstance(tool, tools.RunHooksSystemAction) and tool.own and policy.confirm == "never":
        return "allow", replace(finding, rule="plugin", reason="the user chose the plugin")
    if finding.rule == "inward":
        return "allow", finding
    if failures := [each for each in (analysis.finding, *opinions) if each.rule == FAILED]:
        return _ask(replace(failures[0], risk=finding.risk), settings)
    if not _needs_approval(finding, settings):
        return "allow", finding
    if excused := rule_matcher.allowing_rule(policy.rules, tool, analysis, settings.workspace):
        rest = worst(excused[1])
        raised = ORDER.index(finding.risk) > ORDER.index(analysis.finding.risk)
        if not raised and (rest.risk == "LOW" or not _needs_approval(rest, settings)):
            return "allow", _by(excused[0], finding)
    return _ask(finding, settings, because_of_risk=settings.confirm == "risky")


def decide_portal(call: ModelReplyToolCallRecord, context: PolicyEvaluationContext) -> Decided:
    destination = SandboxPortalDestination.model_validate(call.arguments)
    finding = RiskFinding("UNKNOWN", PORTAL, f"a person opens {destination.name}")
    ruled = _rules_for(PORTAL, context.policy, through_wildcard=True)
    if "deny" in ruled:
        return "deny", _by(ruled["deny"], finding)
    if context.settings.sandbox == "local" and not destination.port:
        reason = (
            f"without a sandbox, {destination.name} would be open to every user of the machine."
        )
        return "deny", replace(finding, rule="no-sandbox", reason=reason)
    if "ask" not in ruled:
        return "allow", finding
    if any(_same(call, allowed) for allowed in context.standing_approvals):
        return "allow", replace(finding, rule="allowed-before", reason="the user allowed this")
    question = _by(ruled["ask"], finding)
    if not context.portals_can_wait:
        reason = f"{question.reason}, and a conversation of an earlier release cannot ask."
        return "deny", replace(question, reason=reason)
    return _ask(question, context.settings)


def decide_connection(call: ModelReplyToolCallRecord, context: PolicyEvaluationContext) -> Decided:
    assert isinstance(call.arguments, dict)
    host, port = call.arguments["host"], call.arguments["port"]
    settings = context.policy.restrict(context.settings)
    finding = RiskFinding("MEDIUM", "network", f"it connects to {host}, port {port}")
    ruled = {
        rule.decision: rule
        for rule in context.policy.rules
        if any(names_host(each, host, port, rule.decision != "allow") for each in rule.host)
    }
    listed = any(names_host(each, host, port) for each in settings.allow_hosts)
    if "deny" in ruled:
        return "deny", _by(ruled["deny"], finding)
    if settings.network == "off" and not listed:
        return "deny", replace(finding, reason=HOST_NOT_ALLOWED)
    if any(_same(call, allowed) for allowed in context.standing_approvals):
        return "allow", replace(finding, rule="allowed-before")
    if "ask" in ruled:
        return _ask(_by(ruled["ask"], finding), settings)
    if "allow" in ruled:
        return "allow", _by(ruled["allow"], finding)
    if listed or settings.network == "on":
        return "allow", replace(finding, rule="allowed-host" if listed else "network-on")
    return _ask(finding, settings)


def paths_named(call: ModelReplyToolCallRecord, workspace: str) -> dict[str, list[str]]:
    """List the paths that a call reads and writes, for the hooks that guard files.

    Up to one path more than the hooks' limit is returned, to show that the limit was exceeded.
    """
    try:
        paths = analyze(tools.parse(call), workspace).paths
    except Exception:  # a connection, or a call that needs approval because its analysis failed
        return {}
    files = [each for each in paths if not each.path.startswith("/dev/")][: HOOK_PATHS + 1]
    return {
        "reads": [each.path for each in files if not each.writes],
        "writes": [each.path for each in files if each.writes],
    }


def _decide_finish(finding: RiskFinding, context: PolicyEvaluationContext) -> Decided:
    """Apply only rules that name `finish`, so that a rule for `*` leaves the agent a way to end."""
    ruled = _rules_for(tools.FinishTool.name, context.policy, through_wildcard=False)
    if "deny" in ruled:
        return "deny", _by(ruled["deny"], finding)
    if "ask" in ruled:
        return _ask(_by(ruled["ask"], finding), context.settings)
    return "allow", finding


def _rules_for(
    tool: str, policy: SecurityPolicy, through_wildcard: bool
) -> dict[Decision, PolicyRule]:
    """The first rule of each decision, for a tool whose calls have neither commands nor paths."""
    found: dict[Decision, PolicyRule] = {}
    for rule in policy.rules:
        names = [each for each in rule.tool if through_wildcard or each != "*"]
        if tools.is_among(tool, names) and not (rule.command or rule.path):
            found.setdefault(rule.decision, rule)
    return found


def _decide_clone(
    clone: tools.CloneRepositorySystemAction, context: PolicyEvaluationContext
) -> Decided:
    """Allow the user's clone unless its host is denied. The proxy checks the connection too."""
    host, _, port = origin_of(clone.url).rpartition(":")
    arguments = {"host": host.strip("[]"), "port": int(port)}
    decision, finding = decide_connection(
        ModelReplyToolCallRecord(action_id="-", tool="", arguments=arguments), context
    )
    if decision == "deny":
        reason = f"the operator's policy does not let it reach {host}: {finding.reason}"
        return "deny", replace(finding, reason=reason)
    return "allow", replace(finding, rule="clone", reason="the user named the repository")


def analyzer_failure(label: str, description: str) -> RiskFinding:
    return RiskFinding("UNKNOWN", FAILED, f"{label} could not judge it ({description})")


def _own_label(call: ModelReplyToolCallRecord) -> list[RiskFinding]:
    label = call.arguments.get("security_risk") if isinstance(call.arguments, dict) else None
    normalized_label = str(label).strip().upper()
    reason = f"the agent itself calls it {normalized_label}"
    return [RiskFinding(risk, "own-label", reason) for risk in ORDER if risk == normalized_label]


def _same(one: ModelReplyToolCallRecord, other: ModelReplyToolCallRecord) -> bool:
    """Whether two calls run the same command or do the same to a path, whatever their labels."""

    def essence(call: ModelReplyToolCallRecord) -> list[object]:
        given = call.arguments if isinstance(call.arguments, dict) else {}
        if call.tool not in tools.TOOLS:  # there is no telling which of its arguments matter
            return [call.tool, canonical(given)]
        tool = tools.TOOLS[call.tool]
        names = sorted(tool.model_fields.keys() - tool.incidental_arguments)
        return [call.tool, *(given.get(name) or None for name in names)]

    return essence(one) == essence(other)


def _edits_the_workspace(
    tool: tools.Tool, analysis: RiskAnalysis, settings: ConversationCreatedPayload
) -> bool:
    """Whether a call edits the workspace.

    The sandbox is what enforces plan mode. Without one, any path may be a link into the workspace.
    """
    written = [access.path for access in analysis.paths if access.writes]
    inside = (settings.sandbox == "local" or covers("*", p, settings.workspace) for p in written)
    edits = isinstance(tool, tools.FileEditorTool) and any(inside)
    return edits or isinstance(tool, tools.ApplySubagentChangesTool)


def _by(rule: PolicyRule, finding: RiskFinding, sure: bool = True) -> RiskFinding:
    verb = {"allow": "allows it", "ask": "asks for approval", "deny": "forbids it"}[rule.decision]
    reason = f"the policy {verb if sure else 'may forbid what the shell computes here'}"
    return RiskFinding(
        finding.risk, rule.where, f"{reason}: {rule.reason}" if rule.reason else reason
    )


def _objection_finding(
    restriction: rule_matcher.DenyOrAskPolicyRuleMatch, finding: RiskFinding
) -> RiskFinding:
    return _by(restriction.rule, finding, sure=restriction.decision == restriction.rule.decision)


def _needs_approval(finding: RiskFinding, settings: ConversationCreatedPayload) -> bool:
    if settings.confirm != "risky":
        return settings.confirm == "always"
    return finding.risk == "HIGH" or (finding.risk == "UNKNOWN" and settings.sandbox == "local")


def _ask(
    finding: RiskFinding, settings: ConversationCreatedPayload, because_of_risk: bool = True
) -> Decided:
    if not settings.unattended:
        return "ask", finding
    why = finding.reason if because_of_risk else "every action needs approval"
    reason = f"this needs approval ({why}), and nobody is there to give it."
    return "deny", replace(finding, reason=reason)
