cmake_minimum_required(VERSION 3.20.6...3.22.6 FATAL_ERROR)

project(CrossTrack)

# The extensions catalog reads these values as literal text, so they must not contain variables. Before submitting,
# prefix the homepage, icon and screenshot paths with the URL under which the repository is published.
set(EXTENSION_HOMEPAGE "README.md")
set(EXTENSION_CONTRIBUTORS "The CrossTrack project")
set(EXTENSION_DESCRIPTION "Tracks respiratory tumor motion in 3D from two image planes and the planning contour, and a deforming contour through a 2D sequence. Research software, not a medical device.")
set(EXTENSION_ICONURL "CrossTrack.png")
set(EXTENSION_SCREENSHOTURLS "Resources/Screenshots/CrossTrackReview.png Resources/Screenshots/CrossTrackPlanes.png Resources/Screenshots/SRSDPReview.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Build the scripted module NAME from the current directory: NAME.py, Resources/ and the Python packages that follow.
# Only listed files are installed, so the lists are globbed again at each build.
function(crosstrack_add_module name)
  set(scripts ${name}.py)
  set(resources)
  foreach(directory Resources ${ARGN})
    file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${directory}/*)
    list(FILTER files EXCLUDE REGEX "__pycache__|/\\.")
    foreach(file IN LISTS files)
      if(file MATCHES "\\.py$")
        list(APPEND scripts ${file})
      else()
        list(APPEND resources ${file})
      endif()
    endforeach()
  endforeach()

  slicerMacroBuildScriptedModule(NAME ${name} SCRIPTS ${scripts} RESOURCES ${resources} WITH_GENERIC_TESTS)
  if(BUILD_TESTING)
    slicer_add_python_unittest(SCRIPT ${name}.py)
  endif()
endfunction()

add_subdirectory(CrossTrack)
add_subdirectory(SRSDP)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
