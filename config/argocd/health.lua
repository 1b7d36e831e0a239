-- The health of a TokenRotation, for Argo CD. A grace period is healthy: a sync must not wait an hour.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "waiting for the operator" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}
local stalled = conditions.Stalled or {}
local reconciling = conditions.Reconciling or {}
local revoked = conditions.PreviousRevoked or {}
local warning = conditions.Warning or {}

local is_awaiting = { AwaitingAck = true, AwaitingPush = true, AwaitingPods = true }
local unconfirmed
for _, target in ipairs(status.targets or {}) do
  if is_awaiting[target.state] then
    unconfirmed = unconfirmed or "Secret " .. target.namespace .. "/" .. target.name .. ": " .. (target.message or target.state)
  end
end
-- The first token has none before it. Its consumer may come in a later wave of the same sync.
local last = (status.history or {})[1]
local is_last_token_dead = not status.previous and last and last.outcome ~= "ValidUntilExpiry"

if revoked.reason == "StillAccepted" then
  return { status = "Degraded", message = revoked.message }
elseif stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
elseif ready.reason == "Ended" then
  return { status = "Healthy", message = ready.message }
elseif ready.reason == "Ending" then
  return { status = "Progressing", message = ready.message }
elseif ready.reason == "Expired" then
  return { status = "Degraded", message = ready.message }
elseif unconfirmed and is_last_token_dead then
  return { status = "Degraded", message = unconfirmed .. "; the token before it no longer works" }
elseif warning.reason == "RolloutStuck" then
  return { status = "Degraded", message = warning.message }
elseif obj.spec.suspend then
  return { status = "Suspended", message = "no token is minted while the rotation is suspended" }
elseif reconciling.status == "True" then
  return { status = "Progressing", message = reconciling.message }
elseif warning.reason == "PodsNeedRestart" then
  -- Not Degraded, since another tool may be restarting them, or a Job may be about to finish.
  return { status = "Progressing", message = warning.message }
elseif unconfirmed and (status.previous or last) then
  return { status = "Progressing", message = unconfirmed }
elseif ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
return { status = "Progressing", message = ready.message }
