-- For wrk: sends each caller's request in turn, and checks the status and length of every response.
-- Its arguments are a file with a line of tab-separated headers for each caller, and the minimum and
-- maximum length of a valid response.

local threads, requests, turn, min_length, max_length = {}, {}, 0
wrong, example = 0, ""

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  min_length, max_length = tonumber(args[2]), tonumber(args[3])
  for line in io.lines(args[1]) do
    local headers = {}
    for name, value in line:gmatch("([^\t:]+): ([^\t]+)") do
      headers[name] = value
    end
    table.insert(requests, wrk.format("GET", nil, headers))
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function response(status, _, body)
  if status ~= 200 or #body < min_length or #body > max_length then
    wrong = wrong + 1
    example = status .. " with " .. #body .. " bytes: " .. body:sub(1, 300):gsub("%c", " ")
  end
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout + threads[1]:get("wrong")
  print(string.format("result %d %d %d %s", summary.requests, summary.duration, failed, threads[1]:get("example")))
end
