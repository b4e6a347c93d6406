#pragma once

#define RINGLOADER_API __attribute__((visibility("default")))
