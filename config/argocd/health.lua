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

if revoked.reason == "StillAccepted" then
  return { status = "Degraded", message = revoked.message }
elseif stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
elseif ready.reason == "Expired" then
  return { status = "Degraded", message = ready.message }
elseif obj.spec.suspend then
  return { status = "Suspended", message = "no token is minted while the rotation is suspended" }
elseif reconciling.status == "True" then
  return { status = "Progressing", message = reconciling.message }
elseif ready.status == "True" then
  return { status = "Healthy", message = ready.message }
end
return { status = "Progressing", message = ready.message }
