-- The entries in some of the ledger's hashes: for each its key and its state, and for a failed one the copy's token.
local entries = {}
for number = input.first, input.last do
  local name = string.format('%05x', number)
  local flat = call('HGETALL', prefix .. 'run:' .. input.run .. ':' .. name)
  for i = 1, #flat, 2 do
    local value, state, token = tonumber(flat[i + 1]), 'done', nil
    if not value then
      state, token = 'failed', failed_copy(flat[i + 1])
    elseif value < 0 then
      state = select(2, unqueued(value)) == MISSING and 'missing' or 'queued'
    end
    if not is_no_task(flat[i + 1]) then entries[#entries + 1] = { name .. flat[i], state, token } end
  end
end
return cmsgpack.pack(entries)
