-- Writes in the ledger how tasks have ended.
local failed_after = cleared > 0 and string.format('@%d', cleared) or ''

---@type fun(key: string, verdict: table)
local function note_verdict(key, verdict)
  local bucket, field = place(key)
  local value = call('HGET', bucket, field)
  local state, depth, has_failed = value and tonumber(value), verdict.depth, verdict.outcome == 'failed'
  if value and not (state and state < 0) then return end
  local nearest, level = depth, nil
  if state then nearest, level = unqueued(state) end
  -- A copy nearer the seed has been queued meanwhile, and has the last word.
  if input.has_max_depth and nearest < depth and not has_failed then return end
  if verdict.skipped_for then
    for zeros, reason in ipairs(SKIPS) do
      if reason == verdict.skipped_for then depth = depth .. '.' .. ('0'):rep(zeros) end
    end
  end
  call('HSET', bucket, field, has_failed and 'f' .. verdict.token .. failed_after or depth == 0 and '0' or depth)
  if level then count_open(verdict.home, level, -1) end
  count(verdict.outcome)
end

call_many('HDEL', run_prefix .. 'sample', input.ended)
local next_verdict = each_verdict()
for _, key in ipairs(input.ended) do
  local verdict = next_verdict()
  if verdict.run == run then note_verdict(key, verdict) end
end
