from podrace.envs.gym_conversion import convert_space  # noqa: F401
