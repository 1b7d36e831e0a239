-- The health of a TokenRotationSet or a ClusterSource, for Argo CD.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "waiting for the operator" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}
local warning = conditions.Warning or {}

if conditions.Stalled then
  return { status = "Degraded", message = conditions.Stalled.message }
elseif warning.reason == "Orphaned" then
  return { status = "Degraded", message = warning.message }
elseif conditions.Reconciling then
  return { status = "Progressing", message = conditions.Reconciling.message }
elseif ready.status == "True" then
  -- Also without a cluster, since the clusters may come in a later wave of the same sync.
  return { status = "Healthy", message = warning.message or ready.message }
end
return { status = "Progressing", message = ready.message }
