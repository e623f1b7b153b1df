# Connects the agents to a trainer, with the protocol of the Godot RL Agents plugin.
# In Godot 4, use the plugin's own Sync node in place of this one.
extends Node

var agents = []

var _stream = StreamPeerTCP.new()
var _action_repeat = int(argument("action_repeat", 8))
var _frames = 0
var _has_acted = false


# Returns the number that the command line gives as --key=number.
func argument(key, default):
	for text in OS.get_cmdline_args():
		if text.begins_with("--%s=" % key):
			return text.split("=")[1].to_float()
	return default


func connect_to_trainer():
	var speedup = argument("speedup", 1)
	Engine.iterations_per_second = 60 * speedup
	Engine.time_scale = speedup
	_stream.connect_to_host("127.0.0.1", argument("port", 11008))
	while _stream.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
	if _stream.get_status() == StreamPeerTCP.STATUS_CONNECTED:
		_stream.set_no_delay(true)
	else:
		printerr("No trainer is listening.")


func _physics_process(_delta):
	if _frames % _action_repeat == 0:
		if _has_acted:
			_send_step()
		_serve_until_actions()
	_frames += 1


func _serve_until_actions():
	while true:
		var message = _receive()
		match message["type"]:
			"env_info":
				_send_env_info()
			"reset":
				_collect("reset")
				_send({"type": "reset", "obs": _collect("get_obs")})
			"action":
				for index in agents.size():
					agents[index].set_action(message["action"][index])
				_has_acted = true
				return
			"close":
				set_physics_process(false)
				get_tree().quit()
				return


func _send_env_info():
	var names = []
	for agent in agents:
		names.append(agent.policy_name)
	_send({
		"type": "env_info",
		"n_agents": agents.size(),
		"observation_space": _collect("get_obs_space"),
		"action_space": _collect("get_action_space"),
		"agent_policy_names": names,
	})


func _send_step():
	var step = {
		"type": "step",
		"reward": _collect("get_reward"),
		"done": _collect("get_done"),
		"info": _collect("get_info"),
	}
	for index in agents.size():
		if step["done"][index]:
			agents[index].reset()
	step["obs"] = _collect("get_obs")
	_send(step)


func _collect(method):
	var results = []
	for agent in agents:
		results.append(agent.call(method))
	return results


func _send(message):
	_stream.put_utf8_string(to_json(message))


# Waits for the next message. A lost connection counts as a request to close.
func _receive():
	var header = _stream.get_data(4)
	if header[0] != OK:
		return {"type": "close"}
	var length = StreamPeerBuffer.new()
	length.data_array = header[1]
	return parse_json(_stream.get_utf8_string(length.get_u32()))
