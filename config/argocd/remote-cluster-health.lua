-- The health of a RemoteCluster, for Argo CD.
local status = obj.status or {}
if status.observedGeneration == obj.metadata.generation then
  for _, condition in ipairs(status.conditions or {}) do
    if condition.type == "Ready" and condition.status == "True" then
      return { status = "Healthy", message = condition.message }
    elseif condition.type == "Ready" and condition.status == "False" then
      return { status = "Degraded", message = condition.message }
    end
  end
end
return { status = "Progressing", message = "waiting for the operator" }
